"""Suites that are declared on a test, with `@pytest.mark.oloproof`."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pytest

from pytest_oloproof.calls.system import System
from pytest_oloproof.config.importing import importable_name, modules_of
from pytest_oloproof.config.options import SuiteOptions
from pytest_oloproof.config.suite import Suite, locate_errors
from pytest_oloproof.config.system_spec import load_system, load_systems
from pytest_oloproof.config.systems.base import SystemOptions
from pytest_oloproof.config.systems.function import callable_system
from pytest_oloproof.datasets.columns import DatasetSpec
from pytest_oloproof.datasets.loading import assign_ids, load_dataset
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.evaluators.code import BodyEvaluator
from pytest_oloproof.evaluators.source import source_digest
from pytest_oloproof.files.document import Document
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.values import compact, plain
from pytest_oloproof.plugin.call_fixtures import evaluators_in, has_own_output
from pytest_oloproof.plugin.compat import FixtureGraph, add_fixtures, calls_of
from pytest_oloproof.plugin.parameters import ParameterSet, parameter_sets
from pytest_oloproof.registry import Registry

_OF_ONE_CASE = {"group_id", "metadata"}
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")


class Marker(SuiteOptions):
    """The keywords of the marker."""

    dataset: DatasetSpec | None = None
    cases: Any = None
    system: Any = None
    systems: list[Any] | None = None  # names of parameters, or dicts like a suite file's
    suite: str | None = None
    criterion: str | None = None
    group_id: str | None = None
    metadata: dict[str, Any] = {}


class Declared(NamedTuple):
    """A suite, with pytest's parameter set for each of its cases. A plain test has none."""

    suite: Suite
    calls: list[Any]


class MarkedTest:
    """A test's marker, read before pytest parametrizes the test."""

    def __init__(self, metafunc: pytest.Metafunc) -> None:
        self._metafunc, self._declaration = metafunc, _declaration(metafunc)
        self._marker = self._declaration.validate(Marker)
        self._registry = Registry(lambda: metafunc.definition.ihook)
        with locate_errors(self._declaration):
            self._given = _given_cases(self._marker, self._declaration)
        with locate_errors(self._declaration, "system"):
            self._systems = self._load_systems()
        if needed := [name for each in self._systems.values() for name in each.fixtures]:
            add_fixtures(metafunc, list(dict.fromkeys(needed)))

    def suites(self, axes: list[list[str]]) -> list[Declared]:
        """One for each system. `axes` has the names that each `parametrize` has given."""
        metafunc, marker, declaration = self._metafunc, self._marker, self._declaration
        with locate_errors(declaration):
            if self._given:
                _parametrize(metafunc, self._given)
                axes = [*axes, ["case"]]
            over_cases, graph = _takes_cases(metafunc), FixtureGraph.of(metafunc.definition)
            _check_output(graph, has_system=bool(self._systems), with_cases=over_cases)
            named = marker.systems if None in self._systems or not self._systems else None
            by_system: dict[str | None, list[ParameterSet]] = defaultdict(list)
            for each in parameter_sets(metafunc, axes, named, over_cases=over_cases):
                by_system[each.system_name].append(each)
            systems: Mapping[str | None, System | None] = self._systems or {None: None}
            return [
                Declared(self._suite(name, system, sets, over_cases), [each.call for each in sets])
                for declared, system in systems.items()
                for chosen, sets in (by_system or {None: []}).items()
                for name in ["-".join(filter(None, [declared, chosen])) or None]
            ]

    def _suite(
        self,
        system_name: str | None,
        system: System | None,
        sets: list[ParameterSet],
        over_cases: bool,
    ) -> Suite:
        metafunc, marker, declaration = self._metafunc, self._marker, self._declaration
        name, graph = self._name(over_cases), FixtureGraph.of(metafunc.definition)
        body = BodyEvaluator(
            source=source_digest(metafunc.function) if over_cases else "",
            function=metafunc.function,
            takes_output="output" in graph.definitions,
        )
        return Suite(
            name=name,
            declaration=declaration,
            cases=assign_ids(_cases(metafunc, marker, sets), declaration.path),
            dataset=marker.dataset,
            system=system,
            system_name=system_name,
            evaluators=_evaluators(graph, marker, {marker.criterion or name: body}, declaration),
            options=marker,
            may_span_files=marker.suite is not None,
            registry=self._registry,
        )

    def _name(self, over_cases: bool) -> str:
        """The tests of a marked class are one suite, unless each has a data set to itself."""
        definition = self._metafunc.definition
        marked = (node for node, _ in definition.iter_markers_with_node("oloproof"))
        if self._marker.suite:
            return self._marker.suite
        if not over_cases and (
            cls := next((n for n in marked if isinstance(n, pytest.Class)), None)
        ):
            words = re.sub(
                r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.name.removeprefix("Test") or cls.name
            )
            return words.strip("_").lower()
        return definition.name.removeprefix("test_")

    def _load_systems(self) -> dict[str | None, System]:
        """By name, or the only one under None. Empty if the test makes its own output."""
        marker, metafunc, declaration = self._marker, self._metafunc, self._declaration
        kinds = {type(each) for each in marker.systems or ()}
        if not (kinds <= {str} or kinds == {dict}):
            problem = (
                "must be names of the test's parameters, or dicts like a suite file's `system`"
            )
            raise declaration.error(("systems",), problem)
        if marker.system is None and dict not in kinds:
            return {}
        if hasattr(metafunc.function, "patchings"):
            raise ConfigError("is called before `@patch` on the test applies; patch in a fixture")
        if dict in kinds:
            return load_systems(declaration, self._registry)
        if isinstance(marker.system, dict):
            return {None: load_system(declaration, self._registry)}
        return {None: _callable_system(marker.system, metafunc)}


def _declaration(metafunc: pytest.Metafunc) -> Document:
    """The markers of the module, the class and the test, the nearest prevailing."""
    definition = metafunc.definition
    marks = list(definition.iter_markers("oloproof"))
    keywords = {key: value for mark in reversed(marks) for key, value in mark.kwargs.items()}
    if hasattr(keywords.get("dataset"), "__fspath__"):
        keywords["dataset"] = str(keywords["dataset"])
    declaration = Document.of_keywords(keywords, definition.path, (definition.location[1] or 0) + 1)
    if any(mark.args for mark in marks):
        raise declaration.error((), "the `oloproof` marker takes keywords only")
    return declaration


def _given_cases(marker: Marker, declaration: Document) -> Sequence[Case]:
    if marker.dataset and marker.cases is not None:
        raise ConfigError("give either `dataset` or `cases`", key="cases")
    if marker.dataset:
        return load_dataset(marker.dataset, declaration.path.parent)
    if marker.cases is None:
        return ()
    cases = list(marker.cases) if hasattr(marker.cases, "__iter__") else []
    if not cases or not all(isinstance(case, Case) for case in cases):
        raise ConfigError("must be a list of one or more `Case(...)`", key="cases")
    return assign_ids(cases, declaration.path)


def _takes_cases(metafunc: pytest.Metafunc) -> bool:
    return any(isinstance(call.params.get("case"), Case) for call in calls_of(metafunc)[:1])


def _parametrize(metafunc: pytest.Metafunc, cases: Sequence[Case]) -> None:
    if any("case" in call.params for call in calls_of(metafunc)[:1]):
        raise ConfigError("the test has a parameter `case` of its own; rename it", key="case")
    if "case" not in metafunc.fixturenames:
        metafunc.fixturenames.append("case")
    metafunc.parametrize("case", cases, ids=[case.id for case in cases])


def _cases(metafunc: pytest.Metafunc, marker: Marker, sets: list[ParameterSet]) -> list[Case]:
    test = metafunc.definition.nodeid.partition("::")[2]
    # The body is the yardstick, so a case pairs with a baseline's only while it is the same.
    body = {"test": source_digest(metafunc.function)[:12]}
    if not sets:
        return [Case(id=test, expected=body, group_id=marker.group_id, metadata=marker.metadata)]
    may_pool = marker.suite is not None or metafunc.cls is not None
    cases = []
    for call, _, case_id, parameters in sets:
        case: Any = parameters.get("case")
        if not parameters:
            case = Case(id=test, expected=body)
        elif not isinstance(case, Case):
            name = f"{test}[{case_id}]" if may_pool else case_id
            case = Case(id=name, input=_stable(parameters), expected=body)
        elif len(parameters) > 1:  # its runs under other parameters are not independent
            case = replace(case, id=case_id, group_id=case.group_id or case.id or None)
        own = {
            k: v for mark in call.marks if mark.name == "oloproof" for k, v in mark.kwargs.items()
        }
        if strays := own.keys() - _OF_ONE_CASE:
            raise ConfigError("belongs on the test, not on one parameter set", key=min(strays))
        if not isinstance(own.get("metadata", {}), dict):
            raise ConfigError("must be a dict", key="metadata")
        if own or marker.group_id or marker.metadata:
            group = own.get("group_id", case.group_id or marker.group_id)
            metadata = {**marker.metadata, **case.metadata, **own.get("metadata", {})}
            case = replace(case, group_id=group, metadata=metadata)
        cases.append(case)
    return cases


def _stable(parameters: dict[str, Any]) -> Any:
    """Without memory addresses, which would make every run's cases new ones."""
    try:
        data = plain(parameters)
    except Exception:  # it holds itself, or cannot be shown: the id will have to do
        return None
    return json.loads(_ADDRESS.sub(">", text)) if " at 0x" in (text := compact(data)) else data


def _evaluators(
    graph: FixtureGraph, marker: Marker, body: dict[str, Evaluator], declaration: Document
) -> dict[str, Evaluator]:
    requested = evaluators_in(graph)
    if marker.criterion in requested:
        raise ConfigError("an evaluator of this test has the same name", key="criterion")
    if marker.criterion or not requested:
        requested |= body
    evaluators = {}
    for name, evaluator in requested.items():
        with locate_errors(declaration, name):
            evaluators[name] = evaluator.bound(name, declaration.path.parent)
    return evaluators


def _check_output(graph: FixtureGraph, *, has_system: bool, with_cases: bool) -> None:
    if not has_system:
        if "output" in graph.definitions and not has_own_output(graph):
            raise ConfigError("give one, or define an `output` fixture", key="system")
    elif has_own_output(graph):
        raise ConfigError("an `output` fixture of yours would hide this system", key="system")
    elif not with_cases:
        raise ConfigError("needs `dataset` or `cases` to be called on", key="system")


def _callable_system(given: Any, metafunc: pytest.Metafunc) -> System:
    module = metafunc.definition.path
    folder = module.parent
    if not callable(given):
        raise ConfigError("must be a callable, or a dict like a suite file's `system`")
    if (name := importable_name(given)) and (modules := modules_of(given)):
        return callable_system(given, SystemOptions(), folder, f"{modules[0].stem}:{name}", None)
    # Made by the test's module, from arguments that only that module's source shows.
    target = f"{module.stem}:{metafunc.definition.nodeid.partition('::')[2]}"
    return callable_system(given, SystemOptions(), folder, target, module)
