"""A suite file as a collector, and its cases as items."""

import types
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from pytest_oloproof.config.suite import Suite
from pytest_oloproof.config.suite_file import load_suite_file
from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.plugin.call_fixtures import closure, evaluators_in, has_own_output
from pytest_oloproof.plugin.compat import FixtureGraph, requesting, set_up_like, sibling
from pytest_oloproof.registry import Registry


class CaseItem(pytest.Item):
    """A case that needs no fixture of its own, at two thirds of the cost of a Function."""

    parent: "SuiteFileCollector"

    def setup(self) -> None:
        if self.parent.probe.fixturenames:  # autouse ones, of wider scope
            set_up_like(self, self.parent.probe)

    def runtest(self) -> None:
        """CaseHooks does the work, as it does for every other kind of case."""

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.name


class SuiteFileCollector(pytest.Module):
    """A Module, so that fixtures of module scope have a node to live on."""

    gather: Callable[["SuiteFileCollector"], Iterator[pytest.Item]]
    probe: pytest.Function
    _light = False

    def _getobj(self) -> types.ModuleType:
        return types.ModuleType(self.name)

    def collect(self) -> list[pytest.Item]:
        return list(self.gather(self))

    def load(self) -> tuple[list[Suite], FixtureGraph]:
        named: list[str] = []

        def fixture_named(name: str) -> Evaluator | None:
            if not name.isidentifier():
                return None
            named.append(name)
            return evaluators_in(FixtureGraph.of(requesting(self, [name]))).get(name)

        suites = load_suite_file(self.path, Registry(lambda: self.ihook), fixture_named)
        named += [name for suite in suites if suite.system for name in suite.system.fixtures]
        self.probe = requesting(self, list(dict.fromkeys(named)))
        graph = FixtureGraph.of(self.probe)
        if has_own_output(graph):
            problem = "an `output` fixture of yours would hide this system from the evaluators"
            raise suites[0].declaration.error(("system",), problem)
        scopes = {graph.definitions[name][-1].scope for name in closure(graph, graph.requested)}
        self._light = scopes.isdisjoint({"function", "class"})
        return suites, graph

    def item(self, name: str) -> pytest.Item:
        return CaseItem.from_parent(self, name=name) if self._light else sibling(self.probe, name)
