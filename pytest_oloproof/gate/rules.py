"""Deciding one rule: the guards first, then the interval or what was observed."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from pytest_oloproof.gate.estimate import Estimate, estimate
from pytest_oloproof.gate.metrics.rates import all_replicates
from pytest_oloproof.gate.observed import Observation
from pytest_oloproof.gate.policy import Policy, Rule, State
from pytest_oloproof.stats import Interval

_ALWAYS_BLOCKING = {
    *("metric_unavailable", "score_out_of_range"),
    *("no_observations", "no_baseline", "missingness_exceeds_policy"),
}
_PENDING_REVIEW = "pending_review"
_ROUNDING = 1e-12


class Doubts(NamedTuple):
    """What is wrong with a metric's source, which its values alone do not show."""

    unavailable: bool = False
    out_of_range: bool = False
    not_validated: bool = False


class Outcome(NamedTuple):
    """A state, and the reason for it."""

    state: State
    reason: str

    @property
    def decided(self) -> bool:
        return self.state in ("PASS", "FAIL")


@dataclass(frozen=True, slots=True, eq=False)
class Decision:
    """How one rule came out for one system."""

    rule: Rule
    state: State
    reasons: tuple[str, ...]
    blocking: bool
    estimate: Estimate  # without a baseline, a comparison rule shows the run's own metric
    observation: Observation | None = None  # under `observed_value` and `observed_regressions`
    at_earlier_look: bool = False

    @property
    def decided(self) -> bool:
        return self.state in ("PASS", "FAIL")

    @property
    def always_blocks(self) -> bool:
        return not _ALWAYS_BLOCKING.isdisjoint(self.reasons)


def decide_rule(
    rule: Rule,
    found: Estimate,
    policy: Policy,
    doubts: Doubts,
    observation: Observation | None = None,
) -> Decision:
    state, reasons = _guards(rule, found, policy, doubts)
    if not reasons:
        if observation:
            state, reason = _by_observation(rule, observation)
        elif rule.kind == "observed_count":
            state, reason = _by_count(rule, found)
        else:
            state, reason = _by_interval(rule, found, policy)
        reasons = [reason]
    blocking = policy.blocks(state) or not _ALWAYS_BLOCKING.isdisjoint(reasons)
    return Decision(rule, state, tuple(reasons), blocking, found, observation)


def outcome(rule: Rule, interval: Interval) -> Outcome:
    lower = -math.inf if interval.lower is None else interval.lower
    upper = math.inf if interval.upper is None else interval.upper
    if rule.direction == "max":
        lower, upper = -upper, -lower
    margin = rule.margin or 0
    if rule.min is not None:
        passes, fails = lower >= rule.min, upper < rule.min
        words = "lower_bound_meets_minimum upper_bound_below_minimum interval_overlaps_threshold"
    elif rule.max is not None:
        passes, fails = upper <= rule.max, lower > rule.max
        words = "upper_bound_meets_maximum lower_bound_above_maximum interval_overlaps_threshold"
    elif rule.kind == "non_inferiority":
        passes, fails = lower >= -margin, upper < -margin
        words = "lower_bound_above_margin upper_bound_below_margin interval_overlaps_margin"
    elif rule.kind == "superiority":
        passes, fails = lower > 0, upper <= 0
        words = "difference_above_zero difference_below_zero interval_overlaps_zero"
    else:
        passes, fails = -margin < lower and upper < margin, upper <= -margin or lower >= margin
        words = "interval_within_margins interval_outside_margins interval_overlaps_margins"
    passed, failed, undecided = words.split()
    if passes:
        return Outcome("PASS", passed)
    return Outcome("FAIL", failed) if fails else Outcome("INSUFFICIENT_EVIDENCE", undecided)


def failures(found: Estimate) -> tuple[int, int, int]:
    """Cases that failed, are missing and await review. One failed replicate fails its case."""
    cases = all_replicates(found.values)
    counts = cases.counts()
    return int((cases.numbers == 0).sum()), counts.missing, counts.pending


def _guards(rule: Rule, found: Estimate, policy: Policy, doubts: Doubts) -> tuple[State, list[str]]:
    interval, counts, limit = found.interval, found.counts, rule.max_missing_fraction
    needs_interval = not rule.is_observed
    approximate = needs_interval and interval.approximate
    tiers: list[tuple[State, dict[str, bool]]] = [
        (
            "INSUFFICIENT_EVIDENCE",
            {"metric_unavailable": doubts.unavailable, "score_out_of_range": doubts.out_of_range},
        ),
        (
            "INSUFFICIENT_EVIDENCE",
            {
                "no_observations": not (counts.observed or counts.pending),
                "no_baseline": rule.compares and found.baseline_values is None,
                "missingness_exceeds_policy": rule.kind != "observed_count"
                and limit is not None
                and counts.missing / max(counts.eligible, 1) > limit,
            },
        ),
        (
            "MANUAL_REVIEW",
            {
                "policy_requires_review": rule.requires_manual_review,
                "unsupported_dependence_structure": needs_interval and found.unsupported,
                "approximate_method_not_permitted": approximate
                and not policy.allow_approximate_methods,
            },
        ),
        (
            "INSUFFICIENT_EVIDENCE",
            {
                "missingness_unbounded": approximate and interval.dropped_missing and limit is None,
                "evaluator_not_validated": policy.require_validated_evaluators
                and doubts.not_validated,
                "insufficient_clusters": approximate and interval.units < policy.min_clusters,
                "interval_unavailable": needs_interval and _lacks_a_bound(rule, interval),
            },
        ),
    ]
    for state, guards in tiers:
        if hits := [reason for reason, hit in guards.items() if hit]:
            return state, hits
    return "PASS", []


def _lacks_a_bound(rule: Rule, interval: Interval) -> bool:
    """One bound can be enough to fail a rule, even if passing it would take the other."""
    if outcome(rule, interval).decided:
        return False
    if rule.kind == "equivalence":
        return None in (interval.lower, interval.upper)
    return (interval.upper if rule.wants_less else interval.lower) is None


def _by_count(rule: Rule, found: Estimate) -> Outcome:
    failed, missing, pending = failures(found)
    limit = rule.max_failures or 0
    if failed > limit:
        return Outcome("FAIL", "observed_failures_exceed_limit")
    if failed + missing + pending <= limit:
        return Outcome("PASS", "observed_failures_within_limit")
    if failed + missing <= limit or failed + pending > limit:
        return Outcome("MANUAL_REVIEW", _PENDING_REVIEW)
    return Outcome("INSUFFICIENT_EVIDENCE", "missing_could_change_outcome")


def _by_observation(rule: Rule, seen: Observation) -> Outcome:
    least, most = _allowed_range(rule)
    most_broken = math.inf if rule.max_broken is None else rule.max_broken
    if len(seen.broken) > most_broken:
        return Outcome("FAIL", "observed_broken_exceed_limit")
    if seen.highest < least or seen.lowest > most:
        words = "observed_drop_exceeds_limit" if rule.compares else "observed_value_outside_limits"
        return Outcome("FAIL", words)
    if seen.not_run:
        return Outcome("INSUFFICIENT_EVIDENCE", "cases_not_run")
    within = least <= seen.lowest and seen.highest <= most
    if within and len(seen.broken) + len(seen.maybe_broken) <= most_broken:
        return Outcome("PASS", f"{rule.kind}_within_limits")
    if seen.pending:
        return Outcome("MANUAL_REVIEW", _PENDING_REVIEW)
    reason = "missing_could_change_outcome" if seen.missing else "value_undefined"
    return Outcome("INSUFFICIENT_EVIDENCE", reason)


def _allowed_range(rule: Rule) -> tuple[float, float]:
    """With room for rounding, so that a drop of 2 cases in 40 is within 0.05."""
    least, most = rule.min, rule.max
    if rule.max_drop is not None:
        least, most = (None, rule.max_drop) if rule.wants_less else (-rule.max_drop, None)
    return (
        -math.inf if least is None else least - _ROUNDING,
        math.inf if most is None else most + _ROUNDING,
    )


def _by_interval(rule: Rule, found: Estimate, policy: Policy) -> Outcome:
    now = outcome(rule, found.interval)
    if now.decided or not found.counts.pending:
        return now
    least, most = found.metric.value_range
    # Either extreme may decide a one-sided rule; equivalence may need the middle.
    for ours, theirs in (least, most), (most, least), ((least + most) / 2,) * 2:
        baseline = found.baseline_values and found.baseline_values.rated(theirs)
        rated = found.values.rated(ours)
        then = estimate(
            found.suite_key, found.metric, rated, baseline, policy, confidence=found.confidence
        )
        if outcome(rule, then.interval).decided:
            return Outcome("MANUAL_REVIEW", _PENDING_REVIEW)
    return now
