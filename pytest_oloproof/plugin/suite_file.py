"""A suite file as a collector, and its cases as items."""

import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from pytest_oloproof.config.suite import Suite
from pytest_oloproof.config.suite_file import load_suite_file
from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.plugin.call_fixtures import closure, evaluators_in, has_own_output
from pytest_oloproof.plugin.compat import FixtureGraph, set_up_like, sibling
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

    def load(self) -> tuple[Suite, FixtureGraph]:
        named: list[str] = []

        def fixture_named(name: str) -> Evaluator | None:
            if not name.isidentifier():
                return None
            named.append(name)
            return evaluators_in(FixtureGraph.of(self._requesting([name]))).get(name)

        suite = load_suite_file(self.path, Registry(lambda: self.ihook), fixture_named)
        self.probe = self._requesting(named)
        graph = FixtureGraph.of(self.probe)
        if has_own_output(graph):
            problem = "an `output` fixture of yours would hide this system from the evaluators"
            raise suite.declaration.error(("system",), problem)
        scopes = {graph.definitions[name][-1].scope for name in closure(graph, graph.requested)}
        self._light = scopes.isdisjoint({"function", "class"})
        return suite, graph

    def item(self, name: str) -> pytest.Item:
        return CaseItem.from_parent(self, name=name) if self._light else sibling(self.probe, name)

    def _requesting(self, names: list[str]) -> pytest.Function:
        def case(**fixtures: object) -> None:
            """A case of a suite file."""

        parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
        case.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return pytest.Function.from_parent(self, name="case", callobj=case)
