"""Sorting a test's fixtures into its evaluators, and those that may shape the system's calls."""

import inspect
from collections.abc import Iterable
from pathlib import Path

from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.plugin.fixtures import EVALUATOR_ATTRIBUTE
from pytest_oloproof.plugin.internals import FixtureGraph
from pytest_oloproof.running.runner import Surroundings
from pytest_oloproof.systems.reads import is_library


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
    own = {name: files for name in needs(graph, first) if (files := _modules(graph, name))}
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


def _modules(graph: FixtureGraph, name: str) -> list[Path]:
    codes = (
        getattr(inspect.unwrap(each.func), "__code__", None) for each in graph.definitions[name]
    )
    return [Path(code.co_filename) for code in codes if code and not is_library(code.co_filename)]
