"""One suite's evidence, beside its baseline's, at each look that its run took."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pytest_oloproof.gate.estimate import Estimate, estimate
from pytest_oloproof.gate.metrics import Metric
from pytest_oloproof.gate.pairing import Pairing, pair, same_yardstick
from pytest_oloproof.gate.policy import Policy, Rule
from pytest_oloproof.gate.rules import Decision, decide_rule
from pytest_oloproof.gate.table import OBSERVED, Rows, Table
from pytest_oloproof.model.run import SuiteRun


@dataclass(frozen=True, slots=True, eq=False)
class View:
    """The cases that count at one look, and the confidence that it may claim."""

    rows: Rows
    confidence: float


class Study:
    def __init__(self, suite: SuiteRun, baseline: SuiteRun | None, policy: Policy) -> None:
        self.suite, self.table, self._policy = suite, Table(suite), policy
        self.baseline = Table(baseline, like=suite) if baseline else None
        self.pairing: Pairing | None = pair(suite, baseline) if baseline else None

    @cached_property
    def let_go(self) -> NDArray[np.bool_]:
        """The cases that the user left out, where the policy allows that."""
        chosen = np.zeros(len(self.suite.cases), dtype=bool)
        if not self._policy.block_on_partial_run:
            chosen[self.table.rows(self.suite.unselected)] = True
        return chosen

    @cached_property
    def everything(self) -> View:
        """Every case that counts. What never came back is missing, and nothing seen is dropped."""
        counts = self.table.present.any(axis=1) | ~self.let_go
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
        return np.sort(rows[~(self.table.present.all(axis=1) | self.let_go)[rows]])

    def comparable(self, metric: Metric) -> bool:
        return self.baseline is not None and same_yardstick(metric, self.suite, self.baseline.suite)

    def estimate(
        self,
        metric: Metric,
        view: View,
        scope: str | None = None,
        *,
        against_baseline: bool = False,
    ) -> Estimate:
        rows, theirs = self.table.within(view.rows, scope), None
        if against_baseline and self.baseline and self.comparable(metric):
            rows = rows[self._baseline_row[rows] >= 0]
            theirs = metric.read(self.baseline, self._baseline_row[rows])
        ours = metric.read(self.table, rows)
        if self.suite.looks and ours.groups is not None:
            # The first few groups may hold none of the large ones, which weigh the most.
            largest = self._largest_group(metric, scope)
            ours = replace(ours, largest_group=largest)
            theirs = theirs and replace(theirs, largest_group=largest)
        return estimate(
            self.suite.name,
            metric,
            ours,
            theirs,
            self._policy,
            confidence=view.confidence,
            scope=scope,
        )

    def decide(self, rule: Rule, metric: Metric, *, validated: bool) -> Decision:
        """At the first look that decides it, or else at the last."""

        def at(view: View) -> Decision:
            found = self.estimate(metric, view, rule.scope, against_baseline=rule.compares)
            return decide_rule(rule, found, self._policy, validated=validated)

        *earlier, last = [self.everything] if rule.kind == "observed_count" else self.views
        final = at(last)
        if final.always_blocks:  # an early pass does not excuse the outage that came after it
            return final
        first = next((each for each in map(at, earlier) if each.decided), None)
        return replace(first, at_earlier_look=True) if first else final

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

    def flips(self, metric: Metric) -> tuple[list[str], list[str]]:
        """The cases that do better than in the baseline, and those that do worse."""
        assert self.baseline is not None
        rows = np.sort(self.views[-1].rows)
        rows = rows[self._baseline_row[rows] >= 0]
        ours = metric.read(self.table, rows).numbers.mean(axis=1)
        theirs = metric.read(self.baseline, self._baseline_row[rows]).numbers.mean(axis=1)
        better, worse = rows[ours > theirs + 1e-12], rows[ours < theirs - 1e-12]
        cases = self.suite.cases
        return [cases[row].id for row in better], [cases[row].id for row in worse]

    @cached_property
    def _baseline_row(self) -> Rows:
        """For each of our rows, the baseline's, or -1."""
        rows = np.full(len(self.suite.cases), -1)
        if self.baseline and self.pairing:
            rows[self.table.rows(self.pairing.paired)] = self.baseline.rows(self.pairing.paired)
        return rows

    def _largest_group(self, metric: Metric, scope: str | None) -> int:
        whole = metric.read(self.table, self.table.within(self.everything.rows, scope))
        assert whole.groups is not None
        applies = (whole.status >= OBSERVED).any(axis=1)
        return int(np.bincount(whole.groups[applies]).max(initial=1))
