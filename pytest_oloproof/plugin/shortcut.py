"""A shorter run protocol for the cases of a suite file that have nothing to set up or wait for.

pytest's own costs more than all our work on a case. Other plugins get the same three reports.
"""

import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pytest

_PHASES = ("setup", "call", "teardown", "makereport")


class Shortcut:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._entered: pytest.Collector | None = None
        self._hook: Any = None

    def may_take(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """A file's first and last items go the long way, which sets its fixtures up and down."""
        parent, was_inside = item.parent, self._entered is item.parent
        goes_on = nextitem is not None and nextitem.parent is parent
        self._entered = parent if goes_on and isinstance(parent, pytest.Collector) else None
        if not was_inside:
            self._hook = item.ihook
        marked = any(mark.name != "xdist_group" for mark in item.iter_markers())
        return was_inside and goes_on and not marked and self._nobody_else_listens

    def passed(self, item: pytest.Item, started: float, news: Mapping[str, str]) -> bool:
        stopped = time.time()
        times = {"start": started, "stop": stopped, "duration": stopped - started}
        self._report(item, {"when": "setup"}, {"when": "call", **times, **news})
        return True

    def skipped(self, item: pytest.Item, reason: str) -> bool:
        where = str(item.path), 1, f"Skipped: {reason}"
        self._report(item, {"when": "setup", "outcome": "skipped", "longrepr": where})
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
        for phase in (*phases, {"when": "teardown"}):
            report = pytest.TestReport(nodeid, location, **common | phase)
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)

    @cached_property
    def _nobody_else_listens(self) -> bool:
        hooks = (getattr(self._config.hook, f"pytest_runtest_{phase}") for phase in _PHASES)
        modules = (each.function.__module__ for hook in hooks for each in hook.get_hookimpls())
        ours = all(module.startswith(("_pytest.", "pytest_oloproof.")) for module in modules)
        return ours and not self._config.getoption("setupshow", False)
