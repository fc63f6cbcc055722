"""From a metric's values to its interval, by the policy's methods."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pytest_oloproof import stats
from pytest_oloproof.gate.metrics import Metric
from pytest_oloproof.gate.table import EXCLUDED, Column, Counts
from pytest_oloproof.policy import Policy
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
    unsupported = False
    try:
        evidence = _evidence(metric, values, baseline_values, policy)
    except stats.UnsupportedStructure:
        defaults = {"cluster_method": "dirichlet", "difference_method": "dirichlet"}
        evidence = _evidence(metric, values, baseline_values, policy.model_copy(update=defaults))
        unsupported = True
    interval = evidence.interval(confidence)
    if policy.cluster_method == "bootstrap" and interval.clusters is not None:
        unsupported |= metric.kind != "rate" or baseline_values is not None
    counts = _counts(metric, values, baseline_values)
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
    )


def _evidence(metric: Metric, values: Column, baseline: Column | None, policy: Policy) -> Evidence:
    ours, weighting = values.sample(metric.value_range), policy.cluster_weighting
    if baseline is None:
        if metric.kind == "quantile":
            return stats.quantile_evidence(ours, metric.quantile, weighting=weighting)
        method = policy.cluster_method if ours.groups is not None else "dirichlet"
        return stats.mean_evidence(ours, weighting=weighting, method=method)
    theirs = baseline.sample(metric.value_range)
    if metric.kind == "quantile":
        return stats.quantile_difference_evidence(
            ours, theirs, metric.quantile, weighting=weighting
        )
    if not metric.paired:
        return _Unpaired(
            *(stats.mean_evidence(side, weighting=weighting) for side in (ours, theirs))
        )
    if policy.difference_method == "dirichlet":
        return stats.difference_evidence(ours, theirs, weighting=weighting)
    return stats.difference_evidence(ours, theirs, weighting=weighting, method="betting")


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
