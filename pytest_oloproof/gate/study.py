"""One suite's evidence, beside its baseline's, at each look that its run took."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pytest_oloproof.gate.estimate import Estimate, estimate
from pytest_oloproof.gate.metrics import Metric
from pytest_oloproof.gate.pairing import Pairing, pair
from pytest_oloproof.gate.rules import Decision, decide_rule
from pytest_oloproof.gate.table import OBSERVED, Rows, Table
from pytest_oloproof.policy import Policy, Rule
from pytest_oloproof.results import Criterion, SuiteRun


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
    def everything(self) -> View:
        """Every planned case. One that never came back is missing, unless the policy lets it go."""
        rows = np.arange(len(self.suite.cases))
        if not (self._policy.block_on_partial_run and self._policy.rules):
            rows = np.delete(rows, self.table.rows(self.suite.unselected))
        return View(rows, self._policy.confidence_level)

    @cached_property
    def views(self) -> list[View]:
        suite, alpha = self.suite, 1 - self._policy.confidence_level
        if not suite.looks:
            return [self.everything]
        order = self.table.rows(suite.order)
        end = len(order) if suite.stopped_after is None else suite.stopped_after
        taken = [look for look in suite.looks if look.cases <= end]
        views = [View(order[: look.cases], 1 - alpha * look.share) for look in taken]
        return views or [View(order[:0], 1 - alpha)]

    def unanswered(self) -> Rows:
        """The cases that should have come back and did not."""
        rows = self.views[-1].rows if self._policy.rules else np.arange(len(self.suite.cases))
        return np.asarray(rows[~self.table.answered[rows]])

    def comparable(self, metric: Metric) -> bool:
        return self.baseline is not None and all(map(self._baseline_has, metric.criteria))

    def estimate(
        self,
        metric: Metric,
        view: View,
        scope: str | None = None,
        *,
        against_baseline: bool = False,
    ) -> Estimate:
        rows, theirs = self.table.within(view.rows, scope), None
        if against_baseline and self.baseline:
            rows = rows[self._baseline_row[rows] >= 0]
            theirs = metric.read(self.baseline, self._baseline_row[rows])
        ours = metric.read(self.table, rows)
        if self.suite.looks and ours.groups is not None:
            # The first few groups may hold none of the large ones, which weigh the most.
            ours = replace(ours, largest_group=self._largest_group(metric, scope))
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
        views = [self.everything] if rule.kind == "observed_count" else self.views
        for view in views:
            found = self.estimate(metric, view, rule.scope, against_baseline=rule.compares)
            decision = decide_rule(rule, found, self._policy, validated=validated)
            if decision.decided:
                break
        return replace(decision, at_earlier_look=view is not views[-1])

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

    def _baseline_has(self, criterion: Criterion) -> bool:
        theirs = self.baseline.suite.criterion(criterion.name) if self.baseline else None
        return theirs is not None and theirs.definition == criterion.definition
