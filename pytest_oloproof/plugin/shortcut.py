"""Shorter ways through pytest for a case whose output is in and that has nothing to set up.

pytest's run protocol and its fixtures each cost more than all our own work on a case. Neither is
cut short where another plugin could tell the difference.
"""

import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pytest

from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.evaluators.code import is_run_by_pytest
from pytest_oloproof.model.values import plain
from pytest_oloproof.plugin.call_fixtures import CallFixtures
from pytest_oloproof.plugin.compat import parameters_of, printed_by, report_id, request_of
from pytest_oloproof.plugin.fixtures import CASE_RUN
from pytest_oloproof.plugin.prefetch import shares_calls
from pytest_oloproof.running.runner import CaseRun

_PHASES = ("setup", "call", "teardown", "makereport")
_SETUP, _TEARDOWN = {"when": "setup"}, {"when": "teardown"}
# These plugins time, seed, trace or rerun the user's code, and so pass by an item that runs none.
_ABOUT_USER_CODE = (
    *("_hypothesis_pytestplugin", "pytest_asyncio.", "pytest_cov.", "pytest_randomly"),
    *("pytest_rerunfailures", "pytest_timeout"),
)
# These make nothing of a setup or a teardown that passed.
_CALL_ONLY = ("terminal", "main", "cacheprovider", "stepwise")


class Shortcut:
    """Says when an item may take a shorter way, and then reports it as pytest would."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._entered: pytest.Collector | None = None
        self._hook: Any = None
        self._is_allowed = False

    def may_take(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """A system's first and last items go the long way, which sets fixtures up and down."""
        parent, was_inside = item.parent, self._entered is item.parent
        goes_on = shares_calls(item, nextitem)
        self._entered = parent if goes_on and isinstance(parent, pytest.Collector) else None
        if not was_inside:
            evaluators = item.stash[CASE_RUN].runner.suite.evaluators.values()
            runs_user_code = any(map(_runs_user_code, evaluators))
            self._hook = item.ihook
            self._is_allowed = self._is_unobserved(*() if runs_user_code else _ABOUT_USER_CODE)
        marked = any(mark.name != "xdist_group" for mark in item.iter_markers())
        return was_inside and goes_on and not marked and self._is_allowed

    def may_fill(self, item: pytest.Function, run: CaseRun, fixtures: CallFixtures) -> bool:
        if fixtures.per_case or not self._unobserved:
            return False
        known = {"request", "case", "output", *run.runner.suite.evaluators, *fixtures.before_call}
        return known.issuperset(item.fixturenames)

    def report_pass(self, item: pytest.Item, started: float, attributes: Mapping[str, Any]) -> bool:
        stopped = time.time()
        times = {"start": started, "stop": stopped, "duration": stopped - started}
        call = {"when": "call", "sections": printed_by(item), **times, **attributes}
        self._report(item, *([_SETUP, call, _TEARDOWN] if self._all_phases_are_heard else [call]))
        return True

    def report_skip(self, item: pytest.Item, reason: str) -> bool:
        where = str(item.path), 1, f"Skipped: {reason}"
        self._report(item, {"when": "setup", "outcome": "skipped", "longrepr": where}, _TEARDOWN)
        return True

    def _report(self, item: pytest.Item, *phases: dict[str, Any]) -> None:
        hook, nodeid, location = self._hook, item.nodeid, item.location
        now = time.time()
        common: dict[str, Any] = {
            "keywords": dict.fromkeys(item.keywords, 1),
            "user_properties": item.user_properties,
            "outcome": "passed",
            "longrepr": None,
            "start": now,
            "stop": now,
        }
        hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
        for phase in phases:
            report = pytest.TestReport(report_id(item), location, **common | phase)
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)

    @cached_property
    def _unobserved(self) -> bool:
        return self._is_unobserved()

    def _is_unobserved(self, *apart_from: str) -> bool:
        modules = (each for phase in _PHASES for each in self._listeners(f"pytest_runtest_{phase}"))
        harmless = all(module.startswith(("_pytest.", *apart_from)) for module in modules)
        return harmless and not self._config.getoption("setupshow", False)

    @cached_property
    def _all_phases_are_heard(self) -> bool:
        modules = self._listeners("pytest_runtest_logreport")
        return any(module.removeprefix("_pytest.") not in _CALL_ONLY for module in modules)

    def _listeners(self, hook: str) -> list[str]:
        implementations = getattr(self._config.hook, hook).get_hookimpls()
        modules = (str(each.function.__module__) for each in implementations)
        return [module for module in modules if not module.startswith("pytest_oloproof.")]


def _runs_user_code(evaluator: Evaluator) -> bool:
    is_ours = type(evaluator).__module__.startswith("pytest_oloproof.")
    return not (is_ours and evaluator.can_judge_again)


def fill_fixtures(item: pytest.Function, run: CaseRun) -> None:
    """Give the item our fixtures' values, which pytest then does not work out again."""
    runner = run.runner
    if (execution := runner.execution(run)).error is None:
        item.funcargs |= {"request": request_of(item), "output": plain(execution.output)}
        item.funcargs |= parameters_of(item)
        for name, evaluator in runner.suite.evaluators.items():
            if not is_run_by_pytest(evaluator):
                item.funcargs[name] = runner.judgment(run, evaluator)
