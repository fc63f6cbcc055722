"""What the plugin needs of pytest, xdist and Python, and that they do not make public."""

from __future__ import annotations

import dataclasses
import inspect
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from traceback import walk_stack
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


def id_parts(call: Any) -> Sequence[str]:
    """One for each time that the test was parametrized."""
    parts: Sequence[str] = call._idlist
    return parts


@contextmanager
def noting_axes(metafunc: pytest.Metafunc) -> Iterator[list[list[str]]]:
    """The names of each `parametrize` meanwhile, whether from a mark, a fixture or a hook."""
    axes: list[list[str]] = []
    parametrize = metafunc.parametrize

    def noting(argnames: str | Sequence[str], *others: Any, **keywords: Any) -> None:
        __tracebackhide__ = True
        parametrize(argnames, *others, **keywords)
        axes.append(
            argnames.replace(",", " ").split() if isinstance(argnames, str) else [*argnames]
        )

    vars(metafunc)["parametrize"] = noting
    try:
        yield axes
    finally:
        del vars(metafunc)["parametrize"]


def requesting(parent: Any, names: Sequence[str]) -> pytest.Function:
    """A test that is never run, but through which pytest resolves these fixtures."""

    def case(**fixtures: object) -> None:
        """A case of a suite."""

    names = ["self", *names] if isinstance(parent, pytest.Class) else names
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    vars(case)["__signature__"] = inspect.Signature(parameters)
    return pytest.Function.from_parent(parent, name="case", callobj=case)


def add_fixtures(metafunc: pytest.Metafunc, names: Sequence[str]) -> None:
    """As if the test had asked for them, so that they can be parametrized too."""
    ours = metafunc.definition._fixtureinfo
    theirs = requesting(metafunc.definition.parent, names)._fixtureinfo
    ours.names_closure.extend(
        each for each in theirs.names_closure if each not in ours.names_closure
    )
    ours.name2fixturedefs.update({**theirs.name2fixturedefs, **ours.name2fixturedefs})
    object.__setattr__(ours, "initialnames", tuple(dict.fromkeys([*ours.initialnames, *names])))


def has_marked_parameters(metafunc: pytest.Metafunc) -> bool:
    return any(mark.name == "oloproof" for call in calls_of(metafunc) for mark in call.marks)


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


def argument_names(item: pytest.Function) -> Sequence[str]:
    return item._fixtureinfo.argnames


def parameters_of(item: pytest.Item) -> dict[str, object]:
    return callspec.params if (callspec := getattr(item, "callspec", None)) else {}


def fail_fixture(definition: Any, request: pytest.FixtureRequest, error: Exception) -> None:
    """Note a failure as pytest would, which it needs in order to tear the fixture down."""
    definition.cached_result = None, definition.cache_key(request), (error, error.__traceback__)


def is_parameter(definition: Any) -> bool:
    """pytest hands each direct parameter to a test through a fixture of its own making."""
    return bool(definition.func.__name__ == "get_direct_param_fixture_func")


def printed_by(item: pytest.Item) -> list[tuple[str, str]]:
    return [(f"Captured {key} {when}", text) for when, key, text in item._report_sections]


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


def test_files(config: pytest.Config) -> Iterator[Path]:
    """The test modules that pytest would collect if it were given no path."""
    skipped, patterns = config.getini("norecursedirs"), config.getini("python_files")
    starts = [found for each in config.getini("testpaths") for found in config.rootpath.glob(each)]
    for start in starts or [
        config.inipath.parent if config.inipath else config.invocation_params.dir
    ]:
        for folder, folders, names in os.walk(start):
            folders[:] = [
                name
                for name in folders
                if not any(fnmatch(name, each) for each in skipped)
                and not Path(folder, name, "pyvenv.cfg").exists()
            ]
            yield from (
                Path(folder, n) for n in names if any(fnmatch(n, each) for each in patterns)
            )


def conftest_options(config: pytest.Config, known_before: Sequence[str]) -> set[str]:
    names = {**vars(config), **vars(config._parser)}["_opt2dest"]  # it moved in pytest 9
    return set(names.values()).difference(known_before)


def log_file_handler(config: pytest.Config) -> logging.Handler | None:
    return getattr(config.pluginmanager.get_plugin("logging-plugin"), "log_file_handler", None)


def timeouts_of(items: Sequence[pytest.Item]) -> set[float | None]:
    """The limits that pytest-timeout sets on these items."""
    if not items or not (plugin := items[0].config.pluginmanager.get_plugin("timeout")):
        return set()
    by_mark = {id(item.get_closest_marker("timeout")): item for item in items}
    return {plugin._get_item_settings(item).timeout or None for item in by_mark.values()}


def load_conftests(config: pytest.Config, path: Path) -> None:
    """Those in the folders above `path`, as collection would. Loaded ones are not loaded again."""
    config.pluginmanager._loadconftestmodules(
        path,
        config.getoption("importmode"),
        config.rootpath,
        consider_namespace_packages=config.getini("consider_namespace_packages"),
    )


def spare_from_rewriting(pluginmanager: pytest.PytestPluginManager) -> None:
    """pytest would recompile all our modules for their asserts: a second of every fresh CI job."""
    marked: set[str] = getattr(pluginmanager.rewrite_hook, "_must_rewrite", set())
    marked -= {name for name in marked if name.partition(".")[0] == "pytest_oloproof"}


def owns_the_process() -> bool:
    """Whether the process ends with this session, as against a program that calls pytest.main."""
    callers = [
        (frame.f_globals.get("__name__"), frame.f_code.co_name.lstrip("_"))
        for frame, _ in walk_stack(sys._getframe())
    ]
    commands = ("_pytest.config", "console_main"), ("pytest_oloproof.cli.starting", "run")
    is_nested = callers.count(("_pytest.main", "pytest_cmdline_main")) > 1
    return not is_nested and any(each in callers for each in commands)


def before_threads_are_joined(function: Callable[[], None]) -> None:
    """Like `atexit`, but earlier. concurrent.futures relies on it too."""
    threading._register_atexit(function)  # type: ignore[attr-defined]


@contextmanager
def loops_run() -> Iterator[list[Any]]:
    """The event loops that this thread runs meanwhile. No async plugin says which it uses."""
    from asyncio import BaseEventLoop

    loops, run, thread = [], BaseEventLoop.run_until_complete, threading.current_thread()

    def noting(loop: BaseEventLoop, future: Any) -> Any:
        if threading.current_thread() is thread:
            loops.append(loop)
        return run(loop, future)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BaseEventLoop, "run_until_complete", noting)
        yield loops
