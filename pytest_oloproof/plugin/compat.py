"""Everything that the plugin needs of pytest and xdist and that they do not make public."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import pytest


class FixtureGraph(NamedTuple):
    """The fixtures of one test: those that it asks for, and the definitions of all it needs."""

    requested: Sequence[str]
    definitions: Mapping[str, Sequence[Any]]  # the one in force comes last

    @classmethod
    def of(cls, function: pytest.Function) -> FixtureGraph:
        info = function._fixtureinfo
        return cls(info.initialnames, info.name2fixturedefs)


def calls_of(metafunc: pytest.Metafunc) -> list[Any]:
    """The parameter sets so far. Changing this list changes the items that pytest makes."""
    return metafunc._calls


def is_marked(metafunc: pytest.Metafunc) -> bool:
    on_parameters = (mark.name == "oloproof" for call in calls_of(metafunc) for mark in call.marks)
    return metafunc.definition.get_closest_marker("oloproof") is not None or any(on_parameters)


def relabelled(call: Any, label: str, parameters: Mapping[str, object]) -> Any:
    if label == call.id and not parameters:
        return call
    return dataclasses.replace(call, _idlist=[label], params={**call.params, **parameters})


def sibling(probe: pytest.Function, name: str) -> pytest.Function:
    """An item like `probe`, without the cost of resolving its fixtures again."""
    return pytest.Function.from_parent(
        probe.parent, name=name, callobj=probe.obj, fixtureinfo=probe._fixtureinfo
    )


def set_up_like(item: pytest.Item, probe: pytest.Function) -> None:
    """Set up the fixtures of `probe` for an item that is no Function, as doctests do."""
    vars(item).update(_fixtureinfo=probe._fixtureinfo, fixturenames=probe.fixturenames, funcargs={})
    type(probe._request)(item, _ispytest=True)._fillfixtures()  # type: ignore[arg-type]


def arguments_of(item: pytest.Function) -> dict[str, object]:
    return {name: item.funcargs[name] for name in item._fixtureinfo.argnames}


def report_id(item: pytest.Item) -> Any:
    """From pytest 9.2 a report would parse the text again, into a copy of the item's own id."""
    return getattr(item, "id", item.nodeid)


def request_of(item: pytest.Function) -> pytest.FixtureRequest:
    return item._request


def queued_on_worker(config: pytest.Config) -> Iterator[int]:
    """The positions of the items that xdist has given this worker, from the next one on.

    Should xdist change, this yields nothing: calls are then made in step, and none is wrong.
    """
    worker = next((p for p in config.pluginmanager.get_plugins() if hasattr(p, "torun")), None)
    if worker is None or not hasattr(worker.torun, "lock"):
        return
    with worker.torun.lock() as queue:
        queued = [getattr(worker, "nextitem_index", None), *islice(queue, 20_000)]
    yield from (position for position in queued if isinstance(position, int))


def spare_from_rewriting(pluginmanager: pytest.PytestPluginManager) -> None:
    """pytest would recompile all our modules for their asserts: a second of every fresh CI job."""
    marked: set[str] = getattr(pluginmanager.rewrite_hook, "_must_rewrite", set())
    marked -= {name for name in marked if name.partition(".")[0] == "pytest_oloproof"}
