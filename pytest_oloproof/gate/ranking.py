"""Comparing the systems of one run: with a named rival, and each with all the others.

Every pair of systems on every ranked metric gets an equal share of the policy's error rate, which
its early looks divide again. By Bonferroni's inequality all those intervals hold together, so a
claim about the leader holds although the data chose the leader.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pytest_oloproof.gate.analysis import SuiteAnalysis
from pytest_oloproof.gate.estimate import Estimate, SuiteKey
from pytest_oloproof.gate.metrics.base import Metric
from pytest_oloproof.gate.metrics.declared import SuiteMetrics, Unavailable
from pytest_oloproof.gate.policy import Policy, Rule
from pytest_oloproof.gate.rules import Decision
from pytest_oloproof.gate.table import OBSERVED
from pytest_oloproof.model.rating import Rating
from pytest_oloproof.model.run import SuiteRun


class Standing(NamedTuple):
    """One system's place on one metric."""

    estimate: Estimate
    difference: Estimate | None  # from the leader, on the cases that both ran
    could_be_best: bool
    cost_usd: float | None  # the mean of a call
    latency_ms: float | None  # the median


class Ranking(NamedTuple):
    """A suite's systems on one metric, best first."""

    suite: str
    metric: Metric
    lower_is_better: bool
    standings: list[Standing]


class Rivals:
    """Analyses in which another system of the same run takes the place of the baseline."""

    def __init__(
        self, suites: Sequence[tuple[SuiteRun, SuiteMetrics]], ratings: Mapping[str, Rating]
    ) -> None:
        self._suites = {suite.key: (suite, metrics) for suite, metrics in suites}
        self._ratings = ratings

    def compare(self, key: SuiteKey, rival: str | None, policy: Policy) -> SuiteAnalysis:
        (ours, metrics), (theirs, _) = self._suites[key], self._suites[key[0], rival]
        # A look that only one of them reached would judge the same cases at another error rate.
        stops = [each.stopped_after for each in (ours, theirs) if each.stopped_after is not None]
        ours = replace(ours, stopped_after=min(stops, default=None))
        return SuiteAnalysis(ours, theirs, metrics, [], policy, self._ratings)


class _Entrant(NamedTuple):
    """One system, with its estimate of the metric that is being ranked."""

    analysis: SuiteAnalysis
    estimate: Estimate


def rank(
    analyses: Sequence[SuiteAnalysis], decisions: Sequence[Decision], rivals: Rivals, policy: Policy
) -> list[Ranking]:
    contests = list(_find_contests(analyses, policy))
    pairs = sum(math.comb(len(entrants), 2) for entrants in contests)
    confidence = 1 - (1 - policy.confidence_level) / max(pairs, 1)
    strict = policy.model_copy(update={"confidence_level": confidence})
    return [_rank(each, _is_lower_better(each[0], decisions), rivals, strict) for each in contests]


def _find_contests(analyses: Sequence[SuiteAnalysis], policy: Policy) -> Iterator[list[_Entrant]]:
    """The systems that have each gated metric. Without rules, every main metric is ranked."""
    by_suite = defaultdict(list)
    for analysis in analyses:
        by_suite[analysis.suite.name].append(analysis)
    for systems in (each for each in by_suite.values() if len(each) > 1):
        if policy.rules:
            metrics = [m for each in systems for m in each.gated if not isinstance(m, Unavailable)]
        else:
            metrics = [found.metric for each in systems for found in each.main_estimates]
        for name in dict.fromkeys(metric.name for metric in metrics):
            found = ((each, each.metrics.find(name)) for each in systems)
            entrants = [_Entrant(each, each.estimate(metric)) for each, metric in found if metric]
            if len(entrants) > 1:
                yield entrants


def _is_lower_better(entrant: _Entrant, decisions: Sequence[Decision]) -> bool:
    """A score does not say which way is better, but the rules on it do."""
    suite, metric = entrant.estimate.suite, entrant.estimate.metric
    rules = (each.rule for each in decisions if each.estimate.suite == suite)
    sided = [rule for rule in rules if rule.metric == metric.name and rule.kind != "equivalence"]
    all_want_less = all(rule.wants_less and rule.min is None for rule in sided)
    return metric.lower_is_better or (bool(sided) and all_want_less)


def _rank(
    entrants: list[_Entrant], lower_is_better: bool, rivals: Rivals, policy: Policy
) -> Ranking:
    sign = -1 if lower_is_better else 1

    def merit(entrant: _Entrant) -> float:
        value = entrant.estimate.interval.estimate
        return -math.inf if value is None else sign * value

    def compare(ours: Estimate, theirs: Estimate) -> SuiteAnalysis:
        return rivals.compare(ours.suite_key, theirs.system, policy)

    entrants = sorted(entrants, key=merit, reverse=True)
    beaten: set[Estimate] = set()
    for ahead, behind in combinations((each.estimate for each in entrants), 2):
        if {ahead, behind} <= beaten:
            continue
        if side := sign * _sign_of_difference(compare(behind, ahead), behind.metric):
            beaten.add(ahead if side > 0 else behind)
    entrants.sort(key=lambda each: each.estimate in beaten)
    leader, standings = entrants[0].estimate, []
    for analysis, found in entrants:
        difference = None
        if found is not leader and (both := compare(found, leader)).is_comparable(found.metric):
            difference = both.estimate(found.metric, against_baseline=True)
        costs, latencies = (_measured(analysis, name) for name in ("cost_usd", "latency_ms"))
        cost = float(np.mean(costs)) if costs else None
        latency = float(np.median(latencies)) if latencies else None
        standings.append(Standing(found, difference, found not in beaten, cost, latency))
    return Ranking(leader.suite, leader.metric, lower_is_better, standings)


def _sign_of_difference(both: SuiteAnalysis, metric: Metric) -> int:
    """1 or -1 once a look has shown it, under the same guards as any rule; otherwise 0."""
    decision = both.decide(Rule(id="ranking", metric=metric.name, kind="superiority"), metric)
    if decision.state == "PASS":
        return 1
    # A tie fails `superiority` too, but rules nobody out.
    return -1 if decision.state == "FAIL" and decision.estimate.interval.upper != 0 else 0


def _measured(analysis: SuiteAnalysis, field: str) -> list[float]:
    column = analysis.table.measured(field)
    return list(column.numbers[column.status == OBSERVED])
