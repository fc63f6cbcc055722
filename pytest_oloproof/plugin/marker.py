"""Suites that are declared on a test, with `@pytest.mark.oloproof`."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pytest

from pytest_oloproof.calls.system import System
from pytest_oloproof.config.importing import importable_name, modules_of
from pytest_oloproof.config.options import SuiteOptions
from pytest_oloproof.config.suite import Suite, locate_errors
from pytest_oloproof.config.system_spec import load_system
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
from pytest_oloproof.plugin.compat import FixtureGraph, calls_of
from pytest_oloproof.registry import Registry

_OF_ONE_CASE = {"group_id", "metadata"}
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")


class Marker(SuiteOptions):
    """The keywords of the marker."""

    dataset: DatasetSpec | None = None
    cases: Any = None
    system: Any = None
    suite: str | None = None
    criterion: str | None = None
    group_id: str | None = None
    metadata: dict[str, Any] = {}


def declared_suite(metafunc: pytest.Metafunc) -> Suite:
    """Leaves the test with one parameter set for each case, or with none if it is the one case."""
    declaration = _declaration(metafunc)
    marker = declaration.validate(Marker)
    registry = Registry(lambda: metafunc.definition.ihook)
    name = marker.suite or metafunc.definition.name.removeprefix("test_")
    with locate_errors(declaration):
        if given := _given_cases(marker, declaration):
            _parametrize(metafunc, given)
        cases = _cases(metafunc, marker)
        graph = FixtureGraph.of(metafunc.definition)
        body = BodyEvaluator(
            source=source_digest(metafunc.function) if _takes_cases(metafunc) else "",
            function=metafunc.function,
            takes_output="output" in graph.definitions,
        )
        evaluators = _evaluators(graph, marker, {marker.criterion or name: body}, declaration)
        _check_output(graph, marker, with_cases=_takes_cases(metafunc))
    with locate_errors(declaration, "system"):
        system = _system(marker.system, metafunc, declaration, registry)
    return Suite(
        name=name,
        declaration=declaration,
        cases=assign_ids(cases, declaration.path),
        dataset=marker.dataset,
        system=system,
        evaluators=evaluators,
        options=marker,
        registry=registry,
    )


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


def _cases(metafunc: pytest.Metafunc, marker: Marker) -> list[Case]:
    definition, calls = metafunc.definition, calls_of(metafunc)
    test = definition.nodeid.partition("::")[2]
    # The body is the yardstick, so a case pairs with a baseline's only while it is the same.
    body = {"test": source_digest(metafunc.function)[:12]}
    if not calls:
        return [Case(id=test, expected=body, group_id=marker.group_id, metadata=marker.metadata)]
    may_pool = marker.suite is not None or metafunc.cls is not None
    cases = []
    for call in calls:
        if not isinstance(case := call.params.get("case"), Case):
            name = f"{test}[{call.id}]" if may_pool else call.id
            case = Case(id=name, input=_stable(call.params), expected=body)
        elif len(call.params) > 1:  # its runs under other parameters are not independent
            case = replace(case, id=call.id, group_id=case.group_id or case.id or None)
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


def _check_output(graph: FixtureGraph, marker: Marker, *, with_cases: bool) -> None:
    if marker.system is None:
        if "output" in graph.definitions and not has_own_output(graph):
            raise ConfigError("give one, or define an `output` fixture", key="system")
    elif has_own_output(graph):
        raise ConfigError("an `output` fixture of yours would hide this system", key="system")
    elif not with_cases:
        raise ConfigError("needs `dataset` or `cases` to be called on", key="system")


def _system(
    given: Any, metafunc: pytest.Metafunc, declaration: Document, registry: Registry
) -> System | None:
    folder = declaration.path.parent
    if given is None:
        return None
    if hasattr(metafunc.function, "patchings"):
        raise ConfigError("is called before `@patch` on the test applies; patch in a fixture")
    if isinstance(given, dict):
        return load_system(declaration, registry)
    if not callable(given):
        raise ConfigError("must be a callable, or a dict like a suite file's `system`")
    if (name := importable_name(given)) and (modules := modules_of(given)):
        return callable_system(given, SystemOptions(), folder, f"{modules[0].stem}:{name}", None)
    # Made by the test's module, from arguments that only that module's source shows.
    target = f"{declaration.path.stem}:{metafunc.definition.nodeid.partition('::')[2]}"
    return callable_system(given, SystemOptions(), folder, target, declaration.path)
