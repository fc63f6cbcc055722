"""From a metric's values to its interval, by the policy's methods."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pytest_oloproof import stats
from pytest_oloproof.gate.metrics import Metric
from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.gate.table import EXCLUDED, MISSING, PENDING, Column, Counts
from pytest_oloproof.stats import Interval


class Evidence(Protocol):
    def interval(self, confidence: float) -> Interval: ...


@dataclass(frozen=True, slots=True, eq=False)
class Estimate:
    """A metric, or its difference from the baseline's."""

    suite: str
    metric: Metric
    scope: str | None
    confidence: float
    interval: Interval
    counts: Counts
    values: Column
    baseline_values: Column | None
    evidence: Evidence
    unsupported: bool = False  # the policy's method cannot model this; ours is shown instead
    once_rated: tuple[float | None, ...] = ()  # a rate if all that is pending is Bad, and if Good

    @property
    def passed(self) -> int | None:
        """How many observations passed, for one run's rate."""
        if self.metric.kind != "rate" or self.baseline_values is not None:
            return None
        return int((self.values.numbers == 1).sum())


def estimate(
    suite: str,
    metric: Metric,
    values: Column,
    baseline_values: Column | None,
    policy: Policy,
    *,
    confidence: float,
    scope: str | None = None,
) -> Estimate:
    def by_default(column: Column) -> Evidence:
        defaults = {"cluster_method": "dirichlet", "difference_method": "dirichlet"}
        return _evidence(metric, column, baseline_values, policy.model_copy(update=defaults))

    try:
        evidence, unsupported = _evidence(metric, values, baseline_values, policy), False
    except stats.UnsupportedStructure:
        evidence, unsupported = by_default(values), True
    counts = _counts(metric, values, baseline_values)
    extremes = (0, 1) if counts.pending and metric.kind == "rate" and not baseline_values else ()
    interval, replicated = evidence.interval(confidence), values.status.shape[1] > 1
    if not metric.paired and values.groups is None:  # see `_precision`
        interval = replace(interval, approximate=False, clusters=None)
    if policy.cluster_method == "bootstrap" and interval.clusters is not None:
        unsupported |= metric.kind != "rate" or baseline_values is not None or replicated
    return Estimate(
        suite,
        metric,
        scope,
        confidence,
        interval,
        counts,
        values,
        baseline_values,
        evidence,
        unsupported,
        tuple(by_default(values.rated(end)).interval(confidence).estimate for end in extremes),
    )


def _evidence(metric: Metric, values: Column, baseline: Column | None, policy: Policy) -> Evidence:
    if not metric.paired:
        own = _precision(values, policy)
        return own if baseline is None else _Unpaired(own, _precision(baseline, policy))
    ours, weighting = values.sample(metric.value_range), policy.cluster_weighting
    if baseline is None:
        if metric.kind == "quantile":
            return stats.quantile_evidence(ours, metric.quantile, weighting=weighting)
        return _mean(ours, policy)
    theirs = baseline.sample(metric.value_range)
    if metric.kind == "quantile":
        return stats.quantile_difference_evidence(
            ours, theirs, metric.quantile, weighting=weighting
        )
    if policy.difference_method == "dirichlet":
        return stats.difference_evidence(ours, theirs, weighting=weighting)
    return stats.difference_evidence(ours, theirs, weighting=weighting, method="betting")


def _mean(sample: stats.Sample, policy: Policy) -> Evidence:
    method = "dirichlet" if sample.groups is None else policy.cluster_method
    return stats.mean_evidence(sample, weighting=policy.cluster_weighting, method=method)


def _precision(values: Column, policy: Policy) -> Evidence:
    """Each prediction counts once, so a case weighs as much as it has replicates that made it.

    That is case weighting, with the case as the group. Its largest size is known, so it is exact.
    """
    cases, replicates = values.status.shape
    if replicates == 1:
        return _mean(values.sample((0, 1)), policy)
    groups = np.arange(cases) if values.groups is None else values.groups
    status = values.status.ravel()
    if values.groups is None:  # it would drop a missing value, but keeps a pending one at its worst
        status = np.where(status == MISSING, PENDING, status).astype(np.int8)
    largest = values.largest_group * replicates
    predictions = Column(values.numbers.ravel(), status, np.repeat(groups, replicates), largest)
    weighting = "case" if values.groups is None else policy.cluster_weighting
    return stats.mean_evidence(predictions.sample((0, 1)), weighting=weighting)


def _counts(metric: Metric, values: Column, baseline: Column | None) -> Counts:
    if baseline is None or not metric.paired:
        return values.counts()
    ours, theirs = values.status, baseline.status
    if ours.shape != theirs.shape:  # unequal replicates can be counted only by the case
        ours, theirs = ours.max(axis=1, initial=0), theirs.max(axis=1, initial=0)
    either_out = np.minimum(ours, theirs) <= EXCLUDED
    status = np.where(either_out, np.minimum(ours, theirs), np.maximum(ours, theirs))
    return Column(values.numbers, status, None).counts()


@dataclass(frozen=True, slots=True)
class _Unpaired:
    """The difference of two separate intervals, each at half the error."""

    candidate: Evidence
    baseline: Evidence

    def interval(self, confidence: float) -> Interval:
        sides = self.candidate, self.baseline
        ours, theirs = (side.interval((1 + confidence) / 2) for side in sides)
        return replace(
            ours,
            estimate=_minus(ours.estimate, theirs.estimate),
            lower=_minus(ours.lower, theirs.upper),
            upper=_minus(ours.upper, theirs.lower),
            approximate=ours.approximate or theirs.approximate,
            dropped_missing=ours.dropped_missing or theirs.dropped_missing,
        )


def _minus(ours: float | None, theirs: float | None) -> float | None:
    return None if ours is None or theirs is None else ours - theirs
