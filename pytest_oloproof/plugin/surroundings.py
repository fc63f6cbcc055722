"""Sorting a test's fixtures into its evaluators, and those that may shape the system's calls."""

import inspect
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_oloproof.calls.reads import is_library
from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.plugin.compat import FixtureGraph, calls_of
from pytest_oloproof.plugin.fixtures import EVALUATOR_ATTRIBUTE
from pytest_oloproof.running.runner import Surroundings

_PATCHING = {"patch", "monkeypatch", "MonkeyPatch", "mocker", "setattr", "environ"}


def evaluators_in(graph: FixtureGraph) -> dict[str, Evaluator]:
    functions = {name: graph.definitions[name][-1].func for name in needs(graph, graph.requested)}
    found = {name: getattr(each, EVALUATOR_ATTRIBUTE, None) for name, each in functions.items()}
    return {name: evaluator for name, evaluator in found.items() if evaluator is not None}


def has_own_output(graph: FixtureGraph) -> bool:
    definitions = graph.definitions.get("output", ())
    return any(each.func.__module__ != "pytest_oloproof.plugin.entry" for each in definitions)


def surroundings_in(graph: FixtureGraph) -> Surroundings:
    judging = {"output", *evaluators_in(graph)}
    first = [name for name in graph.requested if judging.isdisjoint(needs(graph, [name]))]
    files = {name: project_modules(graph.definitions[name]) for name in needs(graph, first)}
    own = {name: modules for name, modules in files.items() if modules}
    per_case = tuple(name for name in own if graph.definitions[name][-1].scope == "function")
    return Surroundings(own, per_case, tuple(name for name in first if name in graph.definitions))


def needs(graph: FixtureGraph, names: Iterable[str]) -> list[str]:
    """These fixtures and all that they request."""
    found = [name for name in names if name in graph.definitions]
    for name in found:
        requested = (each for one in graph.definitions[name] for each in one.argnames)
        found += [
            each
            for each in dict.fromkeys(requested)
            if each in graph.definitions and each not in found
        ]
    return found


def project_modules(definitions: Iterable[Any]) -> list[Path]:
    codes = (getattr(inspect.unwrap(each.func), "__code__", None) for each in definitions)
    return [Path(code.co_filename) for code in codes if code and not is_library(code.co_filename)]


def surroundings_of_test(metafunc: pytest.Metafunc) -> Surroundings:
    """Those of its fixtures, with what its parameters and its body may do to the calls."""
    found, code = surroundings_in(FixtureGraph.of(metafunc.definition)), metafunc.function.__code__
    others = [name for call in calls_of(metafunc)[:1] for name in call.params if name != "case"]
    # A patch in the body would reach the calls that are made ahead, some of them and by chance.
    patches = not _PATCHING.isdisjoint([*code.co_names, *code.co_varnames])
    return replace(
        found,
        modules={**found.modules, **{name: [metafunc.definition.path] for name in others}},
        per_case=(*found.per_case, *others, *(["the test's patches"] if patches else [])),
    )
