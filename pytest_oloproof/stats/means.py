"""Rates, means and paired differences."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from . import betting, bootstrap, dirichlet
from .evidence import Bound, Evidence, Interval, Method, reweighted
from .numerics import Flags, Floats, condense
from .sample import Layout, Sample, UnsupportedStructure, Weighting, lay_out, paired

MeanMethod = Literal["dirichlet", "bootstrap"]
DifferenceMethod = Literal["dirichlet", "betting"]


def mean_evidence(
    sample: Sample, *, weighting: Weighting = "case", method: MeanMethod = "dirichlet"
) -> Evidence:
    """The evidence on a pass rate or a mean score."""
    if method not in ("dirichlet", "bootstrap"):
        raise ValueError(f"method must be 'dirichlet' or 'bootstrap', not {method!r}")
    layout = lay_out(sample, weighting)
    if method == "bootstrap":
        _check_resamplable(sample, layout)
    chosen = method if layout.approximate else "dirichlet"
    return _evidence(_case_means(sample, layout), sample.value_range, layout, chosen)


def difference_evidence(
    candidate: Sample,
    baseline: Sample,
    *,
    weighting: Weighting = "case",
    method: DifferenceMethod = "dirichlet",
) -> Evidence:
    """The evidence on candidate minus baseline, over the same cases in the same order."""
    if method not in ("dirichlet", "betting"):
        raise ValueError(f"method must be 'dirichlet' or 'betting', not {method!r}")
    candidate, baseline = paired(candidate, baseline)
    ours, theirs = lay_out(candidate, weighting), lay_out(baseline, weighting)
    if method == "betting" and ours.approximate:
        raise UnsupportedStructure("betting cannot model groups that are weighted by case")
    # Reversed, so that our worst meets their best.
    differences = _case_means(candidate, ours) - _case_means(baseline, theirs)[::-1]
    least, most = candidate.value_range
    layout = theirs if theirs.dropped_missing else ours  # they differ in nothing else used here
    return _evidence(differences, (least - most, most - least), layout, method)


def mean_interval(
    sample: Sample,
    *,
    confidence: float = 0.95,
    weighting: Weighting = "case",
    method: MeanMethod = "dirichlet",
) -> Interval:
    """The interval of a pass rate or a mean score."""
    return mean_evidence(sample, weighting=weighting, method=method).interval(confidence)


def difference_interval(
    candidate: Sample,
    baseline: Sample,
    *,
    confidence: float = 0.95,
    weighting: Weighting = "case",
    method: DifferenceMethod = "dirichlet",
) -> Interval:
    """The interval of candidate minus baseline, over the same cases in the same order."""
    evidence = difference_evidence(candidate, baseline, weighting=weighting, method=method)
    return evidence.interval(confidence)


def _check_resamplable(sample: Sample, layout: Layout) -> None:
    if sample.values.shape[1] > 1:
        raise UnsupportedStructure("the bootstrap cannot model replicates")
    scores = sample.value_range != (0, 1) or ((sample.values > 0) & (sample.values < 1)).any()
    if layout.grouped and scores:
        raise UnsupportedStructure("the bootstrap models pass rates, not scores")


def _case_means(sample: Sample, layout: Layout) -> Floats:
    """Three rows of each kept case's mean: at worst, as observed (or NaN), and at best."""
    worst, best = (_row_means(sample.filled(end), layout.counted) for end in sample.value_range)
    means = np.array([worst, _row_means(sample.values, sample.observed), best])
    return means.compress(layout.kept, axis=1)


def _row_means(table: Floats, counted: Flags) -> Floats:
    if table.shape[1] == 1:
        return table[:, 0]
    # Rounding depends on the order of a sum, so every sum in this file is of sorted terms.
    totals: Floats = np.sort(np.where(counted, table, 0)).sum(1)
    return totals / np.where(counted.any(1), counted.sum(1), np.nan)


def _unit_means(values: Floats, layout: Layout) -> Floats:
    """The mean of each unit's cases, NaN aside. A unit with nothing else is left out."""
    known = ~np.isnan(values)
    values = values[known]
    if not layout.grouped:
        return values
    order = np.argsort(values)
    unit = layout.unit[known][order]
    cases = np.bincount(unit)
    means: Floats = np.bincount(unit, values[order])[cases > 0] / cases[cases > 0]
    return means


def _evidence(
    case_means: Floats, value_range: tuple[float, float], layout: Layout, method: Method
) -> Evidence:
    worst, seen, best = case_means
    least, most = value_range
    seen = seen[~np.isnan(seen)] if layout.approximate else _unit_means(seen, layout)
    estimate = float(np.sort(seen).sum()) / len(seen) if len(seen) else None
    lower, negated_upper = (
        _bound(worst, least, layout, method),
        _bound(-best, -most, layout, method),
    )
    return Evidence(estimate, method, layout, lower, negated_upper)


def _bound(case_means: Floats, floor: float, layout: Layout, method: Method) -> Bound:
    if math.isinf(floor):
        return lambda error, scale, luck: floor
    heights = _unit_means(case_means - floor, layout)
    top = float(heights.max(initial=0))
    if top <= 0:
        return lambda error, scale, luck: floor
    if method == "bootstrap":
        top = 1.0
    values, sizes, counts = _merged(np.maximum(heights / top, 0), layout.sizes)
    if method != "bootstrap" and sizes[0] == sizes[-1]:
        values, counts = condense(values, counts)
        sizes = np.full(len(values), sizes[0])
    influence = sizes * (values - (counts * sizes * values).sum() / (counts * sizes).sum())
    methods: dict[Method, Callable[[Floats, Floats, Floats, float], float]] = {
        "dirichlet": partial(dirichlet.lower_bound, largest=layout.largest),
        "betting": betting.lower_bound,
        "bootstrap": bootstrap.lower_bound,
    }
    lower_bound = methods[method]
    return lambda error, scale, luck: (
        floor + top * lower_bound(values, sizes, reweighted(counts, influence, scale, luck), error)
    )


def _merged(values: Floats, sizes: Floats) -> tuple[Floats, Floats, Floats]:
    """The distinct units, in order of size and then of value, and how many there are of each."""
    if sizes.min() == sizes.max():
        values = np.sort(values)
    else:
        order = np.lexsort((values, sizes))
        values, sizes = values[order], sizes[order]
    changes = (values[1:] != values[:-1]) | (sizes[1:] != sizes[:-1])
    edges = np.flatnonzero(np.concatenate(([True], changes, [True])))
    return values[edges[:-1]], sizes[edges[:-1]], (edges[1:] - edges[:-1]).astype(np.float64)
