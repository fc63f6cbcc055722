"""Early stopping: the order in which units run, and whether to go on after each look."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import accumulate

from pytest_oloproof import stats
from pytest_oloproof.gate.estimate import SuiteKey
from pytest_oloproof.gate.repeats import independent_units
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.model.run import EarlyLook, Result, SuiteRun
from pytest_oloproof.model.values import digest


def with_looks(plan: SuiteRun, seed: str) -> SuiteRun:
    """Units are shuffled by their own digests, so the order of the rows changes nothing."""
    units = independent_units(plan)
    shuffled = sorted(units, key=lambda ids: digest(seed, min(ids)))
    cases_by = list(accumulate(map(len, shuffled)))
    looks = (EarlyLook(cases_by[look.units - 1], look.share) for look in stats.looks(len(units)))
    order = tuple(case_id for unit in shuffled for case_id in unit)
    return replace(plan, order=order, looks=tuple(looks))


class EarlyStopping:
    """Takes each look once its results are in, and stops the systems that need no more calls.

    The systems of one suite take each look together, since they are ranked on the same cases.
    """

    def __init__(
        self, suites: Mapping[SuiteKey, SuiteRun], decide: Callable[[list[SuiteRun]], Verdict]
    ) -> None:
        self.stopped_after: dict[SuiteKey, int] = {}
        self._suites, self._decide = suites, decide
        self._position = {
            key: {case_id: position for position, case_id in enumerate(suite.order)}
            for key, suite in suites.items()
            if suite.looks
        }
        self._horizon = dict.fromkeys(self._position, 0)  # the cases up to the next look
        self._results: dict[SuiteKey, dict[tuple[str, int], Result]] = defaultdict(dict)
        self._doomed = False  # a blocking rule has failed, so no call can help the release

    def heard(self, key: SuiteKey, result: Result) -> None:
        if key in self._position:
            self._results[key].setdefault((result.case_id, result.replicate), result)

    def is_due(self, key: SuiteKey, case_id: str) -> bool:
        """Whether the case is needed whatever the next look says."""
        return key not in self._position or self._position[key][case_id] < self._horizon[key]

    def admits(self, key: SuiteKey, case_id: str) -> bool:
        """Whether to run the case. Takes any look that comes before it."""
        while not self.is_due(key, case_id) and key not in self.stopped_after:
            self._take_look(suite_name=key[0])
        return self.is_due(key, case_id)

    def _take_look(self, suite_name: str) -> None:
        running = [k for k in self._horizon if k[0] == suite_name and k not in self.stopped_after]
        needed = self._needed()
        for key in running:
            horizon = self._horizon[key]
            later = [look.cases for look in self._suites[key].looks if look.cases > horizon]
            if later and key in needed:
                self._horizon[key] = later[0]
            elif later:
                self.stopped_after[key] = horizon

    def _needed(self) -> set[SuiteKey]:
        """The systems whose further results could settle a rule or the ranking."""
        if not any(self._results.values()):
            return set(self._horizon)
        verdict = self._decide([self._so_far(suite) for suite in self._suites.values()])
        decisions = verdict.decisions
        self._doomed |= any(each.blocking and each.state == "FAIL" for each in decisions)
        undecided = [] if self._doomed else [each for each in decisions if not each.decided]
        needed = {each.estimate.suite_key for each in undecided}
        needed |= {(each.estimate.suite, each.rule.against) for each in undecided}
        for ranking in verdict.rankings:
            contenders = [each for each in ranking.standings if each.could_be_best]
            if len(contenders) > 1:
                needed |= {each.estimate.suite_key for each in contenders}
        return needed

    def _so_far(self, suite: SuiteRun) -> SuiteRun:
        """The suite at its latest look, or with no results while some of those are to come."""
        results, horizon = self._results[suite.key], self._horizon.get(suite.key, 0)
        if len(results) != horizon * suite.replicates:
            return replace(suite, stopped_after=0)
        return replace(suite, results=tuple(results.values()), stopped_after=horizon)
