"""Early stopping: the order in which units run, and whether to go on after each look."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import accumulate

from pytest_oloproof import stats
from pytest_oloproof.gate.rules import Decision
from pytest_oloproof.results import EarlyLook, Result, SuiteRun
from pytest_oloproof.values import digest


def with_looks(plan: SuiteRun, seed: str) -> SuiteRun:
    """Units are shuffled by their own digests, so the order of the rows changes nothing."""
    units = plan.units()
    shuffled = [units[unit] for unit in sorted(units, key=lambda unit: digest(seed, unit))]
    cases_by = list(accumulate(map(len, shuffled)))
    looks = (EarlyLook(cases_by[look.units - 1], look.share) for look in stats.looks(len(units)))
    order = tuple(case_id for unit in shuffled for case_id in unit)
    return replace(plan, order=order, looks=tuple(looks))


class EarlyStop:
    def __init__(
        self, plans: Mapping[str, SuiteRun], decide: Callable[[list[SuiteRun]], list[Decision]]
    ) -> None:
        self.stopped_after: dict[str, int] = {}
        self._plans, self._decide = plans, decide
        self._position = {
            name: {case_id: position for position, case_id in enumerate(plan.order)}
            for name, plan in plans.items()
            if plan.looks
        }
        self._horizon = dict.fromkeys(self._position, 0)
        self._results: dict[str, dict[tuple[str, int], Result]] = defaultdict(dict)
        self._doomed = False

    def heard(self, suite: str, result: Result) -> None:
        if suite in self._position:
            self._results[suite].setdefault((result.case_id, result.replicate), result)

    def is_due(self, suite: str, case_id: str) -> bool:
        """Whether the case is needed whatever the next look says."""
        return suite not in self._position or self._position[suite][case_id] < self._horizon[suite]

    def admits(self, suite: str, case_id: str) -> bool:
        """Whether to run the case. Takes any look that comes before it."""
        while not self.is_due(suite, case_id) and suite not in self.stopped_after:
            horizon = self._horizon[suite]
            if self._is_settled(suite, horizon):
                self.stopped_after[suite] = horizon
            else:
                later = (look.cases for look in self._plans[suite].looks if look.cases > horizon)
                self._horizon[suite] = next(later)
        return self.is_due(suite, case_id)

    def _is_settled(self, suite: str, horizon: int) -> bool:
        if not horizon or len(self._results[suite]) != horizon * self._plans[suite].replicates:
            return self._doomed and not horizon
        so_far = replace(
            self._plans[suite], results=tuple(self._results[suite].values()), stopped_after=horizon
        )
        decisions = self._decide([so_far if n == suite else p for n, p in self._plans.items()])
        own = [each for each in decisions if each.estimate.suite == suite]
        self._doomed |= any(each.blocking and each.state == "FAIL" for each in own)
        return self._doomed or all(each.decided for each in own)
