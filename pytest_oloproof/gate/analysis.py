"""One suite's estimates and decisions, beside its baseline's, at each look that its run took."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_oloproof.gate.agreement import Agreement, measure_agreement
from pytest_oloproof.gate.correction import RatedSuite, Side, read_metric
from pytest_oloproof.gate.estimate import Estimate, estimate, estimate_corrected
from pytest_oloproof.gate.labels import JudgeLabels
from pytest_oloproof.gate.metrics.base import Confusion, Metric, ReportTable
from pytest_oloproof.gate.metrics.declared import SuiteMetrics, Unavailable
from pytest_oloproof.gate.observed import observe
from pytest_oloproof.gate.pairing import pair, why_incomparable, without_failed_calls
from pytest_oloproof.gate.policy import Policy, Rule
from pytest_oloproof.gate.rules import Decision, Doubts, decide_rule
from pytest_oloproof.gate.table import Column, Rows
from pytest_oloproof.model.rating import Rating
from pytest_oloproof.model.run import SuiteRun


@dataclass(frozen=True, slots=True, eq=False)
class View:
    """The cases that count at one look, and the confidence that it may claim."""

    rows: Rows
    confidence: float


class Flips(NamedTuple):
    """The cases that do better on a criterion than in the baseline, and those that do worse."""

    criterion: str
    fixed: list[str]
    broken: list[str]


class SuiteAnalysis:
    """One suite under one system. What only some reports show is worked out when they ask."""

    def __init__(
        self,
        suite: SuiteRun,
        baseline: SuiteRun | None,
        metrics: SuiteMetrics,
        gated: list[Metric],
        policy: Policy,
        ratings: Mapping[str, Rating],
    ) -> None:
        """`gated` are the metrics that rules name."""
        self.metrics, self.gated, self._policy = metrics, gated, policy
        self._as_judged, self._baseline_as_judged = suite, baseline
        self._ours = RatedSuite(suite, ratings)
        self.ratings, self.table = self._ours.ratings, self._ours.table
        self.suite = self.table.suite
        self._theirs = baseline and RatedSuite(without_failed_calls(baseline), ratings, self.table)
        self.baseline = self._theirs.table if self._theirs else None
        self.pairing = pair(suite, baseline) if baseline else None

    @cached_property
    def agreements(self) -> list[Agreement]:
        return [
            measure_agreement(judge.labels, self.table.repeat_labels, self._policy)
            for judge in self._ours.judges.values()
        ]

    @cached_property
    def deselected(self) -> NDArray[np.bool_]:
        """The cases that the user left out, where the policy allows that."""
        chosen = np.zeros(len(self.suite.cases), dtype=bool)
        if not self._policy.block_on_partial_run:
            chosen[self.table.rows(self.suite.unselected)] = True
        return chosen

    @cached_property
    def everything(self) -> View:
        """Every case that counts. What never came back is missing, and nothing seen is dropped."""
        counts = self.table.present.any(axis=1) | ~self.deselected
        if not self._policy.rules:
            counts[self.table.rows(self.suite.unselected)] = False
        return View(np.flatnonzero(counts), self._policy.confidence_level)

    @cached_property
    def views(self) -> list[View]:
        suite, alpha = self.suite, 1 - self._policy.confidence_level
        if not suite.looks:
            return [self.everything]
        order = self.table.rows(suite.order)
        counts = np.isin(order, self.everything.rows)
        end = len(order) if suite.stopped_after is None else suite.stopped_after
        views = [
            View(order[:cases][counts[:cases]], 1 - alpha * share)
            for cases, share in suite.looks
            if cases <= end
        ]
        return views or [View(order[:0], 1 - alpha)]

    def unanswered(self) -> Rows:
        """The cases that should have come back and did not."""
        rows = self.views[-1].rows if self.suite.looks else np.arange(len(self.suite.cases))
        return np.sort(rows[~(self.table.present.all(axis=1) | self.deselected)[rows]])

    def is_comparable(self, metric: Metric) -> bool:
        theirs = self.baseline
        return theirs is not None and not why_incomparable(metric, self.suite, theirs.suite)

    def gates(self, metric: Metric) -> bool:
        """Whether a rule names this metric, or one that is made from this criterion."""
        return metric.name in self._gated_names

    def estimate(
        self,
        metric: Metric,
        scope: str | None = None,
        *,
        view: View | None = None,
        against_baseline: bool = False,
        observed: bool = False,
    ) -> Estimate:
        """At the last look, unless another `view` is given.

        People's labels correct a model judge, unless `observed` asks for each rating as it is.
        """
        view = view or self.views[-1]
        if scope is not None:
            metric = metric.on_slice(self.table, self.table.within(self.everything.rows, scope))
        sides = self.sides(metric, scope, view, against_baseline=against_baseline)

        def widen(column: Column) -> Column:
            by_case = column.groups is not None and self._policy.cluster_weighting == "case"
            declared = self._policy.max_group_size if by_case else None
            has_units = column.groups is not None or column.repeats is not None
            if not (declared or (self.suite.looks and has_units)):
                return column
            # The first few units may hold none of the large ones, which weigh the most.
            whole = metric.read(self.table, self.table.within(self.everything.rows, scope))
            cases, copies = whole.largest_units()
            column = replace(column, largest_group=cases, most_repeats=copies)
            if declared:
                return replace(column, largest_group=declared * copies, largest_is_certain=True)
            return column

        key, policy = self.suite.key, self._policy
        reading = read_metric(metric, sides, policy, scope, widen, observed=observed)
        if reading.evidence is None:
            found = estimate(
                key, metric, *reading.sides, policy, confidence=view.confidence, scope=scope
            )
            return replace(found, correction=reading.correction)
        return estimate_corrected(
            key, metric, reading, policy, confidence=view.confidence, scope=scope
        )

    def sides(
        self, metric: Metric, scope: str | None, view: View, *, against_baseline: bool
    ) -> list[Side]:
        """What an estimate covers of this run and, in a comparison, of the baseline."""
        rows = self.table.within(view.rows, scope)
        if not (against_baseline and self._theirs and self.is_comparable(metric)):
            return [Side(self._ours, metric, rows)]
        rows = rows[self._baseline_row[rows] >= 0]
        return [
            Side(self._ours, metric, rows),
            Side(self._theirs, metric, self._baseline_row[rows]),
        ]

    def decide(self, rule: Rule, metric: Metric) -> Decision:
        """At the first look that decides it, or else at the last."""
        observed = rule.is_observed
        doubts = Doubts(
            unavailable=isinstance(metric, Unavailable),
            out_of_range=self.score_out_of_range(rule, metric) is not None,
        )

        def at(view: View) -> Decision:
            found = self.estimate(
                metric, rule.scope, view=view, against_baseline=rule.compares, observed=observed
            )
            unchecked = found.basis == "judge" and not (observed and self._is_checked(rule, found))
            not_validated = unchecked or bool(self.doubted_judges(rule, found))
            seen = observe(rule, found, self.table, self.baseline, view.rows, self._policy)
            return decide_rule(
                rule, found, self._policy, doubts._replace(not_validated=not_validated), seen
            )

        *earlier, last = [self.everything] if observed else self.views
        final = at(last)
        if final.always_blocks:  # an early pass does not excuse the outage that came after it
            return final
        first = next((each for each in map(at, earlier) if each.decided), None)
        return replace(first, at_earlier_look=True) if first else final

    def doubted_judges(self, rule: Rule, found: Estimate) -> list[Agreement]:
        """The judges that have not shown the agreement with people that this rule asks for."""
        is_set = self._policy.minimum_evaluator_agreement is not None
        if found.basis in (None, "people") or not (is_set or rule.is_observed):
            return []
        names = {labels.criterion.name for labels in self._judges_behind(rule, found)}
        return [each for each in self.agreements if each.criterion in names and not each.validated]

    def _is_checked(self, rule: Rule, found: Estimate) -> bool:
        """Agreement on other outputs says nothing of a new kind of mistake, unless assumed to."""
        on_these = (labels.is_complete for labels in self._judges_behind(rule, found))
        return self._policy.assume_stable_judge or all(on_these)

    def _judges_behind(self, rule: Rule, found: Estimate) -> list[JudgeLabels]:
        view, compares = self.views[-1], rule.compares
        sides = self.sides(found.metric, found.scope, view, against_baseline=compares)
        return [judge.labels for side in sides for judge in side.judges]

    def score_out_of_range(self, rule: Rule, metric: Metric) -> str | None:
        """The first such score. Each interval rests on the range, so no slice or rating helps."""
        sides = {
            "": self._as_judged,
            " in the baseline": rule.compares and self._baseline_as_judged,
        }
        found = (
            f"`{criterion.name}` on {result.case_id}{where}: {judgment.explanation}"
            for where, suite in sides.items()
            for criterion in metric.criteria
            if suite and criterion.score_range
            for result in suite.results
            if (judgment := result.judgments.get(criterion.name)) is not None
            and judgment.fault == "score_range"
        )
        tables = self.table, rule.compares and self.baseline
        own = (metric.find_out_of_range(table) for table in tables if table)
        return next(found, None) or next(filter(None, own), None)

    @cached_property
    def estimates(self) -> list[Estimate]:
        """Of every declared metric, and of any other that a rule names."""
        main = {each.metric.name: each for each in self.main_estimates}
        return [main.get(m.name) or self.estimate(m).without_arrays() for m in self._reported]

    @cached_property
    def main_estimates(self) -> list[Estimate]:
        """Without the details, such as each class's recall, that no rule names."""
        return [self.estimate(m) for m in self._reported if not m.is_detail or self.gates(m)]

    @cached_property
    def differences(self) -> dict[str, Estimate]:
        metrics = (each.metric for each in self.main_estimates if self.is_comparable(each.metric))
        return {each.name: self.estimate(each, against_baseline=True) for each in metrics}

    def slices(self, metric: Metric) -> list[Estimate]:
        return [
            self.estimate(metric, f"slice/{key}={value}")
            for key in (() if metric.is_detail else self.suite.slices)
            for value in self.table.slices(key)
        ]

    @cached_property
    def flips(self) -> dict[str, Flips]:
        metrics = (self.metrics.by_name[each.name] for each in self.suite.criteria)
        return {each.name: self._flips(each) for each in metrics if self.is_comparable(each)}

    @cached_property
    def confusions(self) -> list[Confusion]:
        found = (each.confusion(self.table, self.views[-1].rows) for each in self.metrics.families)
        return [each for each in found if each]

    @cached_property
    def report_tables(self) -> list[ReportTable]:
        rows, families = self.views[-1].rows, self.metrics.families
        return [table for each in families for table in each.report_tables(self.table, rows)]

    def worst_case(self, found: Estimate, *, highest: bool) -> str:
        """The case with the lowest value or change, or else the highest. Its rows must be cases."""
        rows = np.sort(self.table.within(self.views[-1].rows, found.scope))
        values = found.metric.read(self.table, rows).numbers
        if found.baseline_values is not None and self.baseline:
            theirs = found.metric.read(self.baseline, self._baseline_row[rows]).numbers
            paired = self._baseline_row[rows, None] >= 0
            values = np.where(paired, values - theirs.mean(axis=1, keepdims=True), np.nan)
        worst = np.nan_to_num(-values if highest else values, nan=np.inf).min(axis=1).argmin()
        return self.suite.cases[int(rows[worst])].id

    def _flips(self, metric: Metric) -> Flips:
        assert self.baseline is not None
        rows = np.sort(self.views[-1].rows)
        rows = rows[self._baseline_row[rows] >= 0]
        ours = metric.read(self.table, rows).numbers.mean(axis=1)
        theirs = metric.read(self.baseline, self._baseline_row[rows]).numbers.mean(axis=1)
        better, worse = rows[ours > theirs + 1e-12], rows[ours < theirs - 1e-12]
        cases = self.suite.cases
        return Flips(metric.name, *([cases[row].id for row in rows] for rows in (better, worse)))

    @cached_property
    def _baseline_row(self) -> Rows:
        """For each of our rows, the baseline's, or -1."""
        rows = np.full(len(self.suite.cases), -1)
        if self.baseline and self.pairing:
            rows[self.table.rows(self.pairing.paired)] = self.baseline.rows(self.pairing.paired)
        return rows

    @cached_property
    def _reported(self) -> list[Metric]:
        named = {each.name: each for each in self.gated if not isinstance(each, Unavailable)}
        return list((self.metrics.by_name | named).values())

    @cached_property
    def _gated_names(self) -> set[str]:
        criteria = {criterion.name for metric in self.gated for criterion in metric.criteria}
        return criteria | {metric.name for metric in self.gated}
