"""Waking the rest of the plugin at the first sign that this session uses it.

A process that runs items gets an Executor, and one that hears their reports gets a Recorder.
Without xdist one process is both.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_oloproof.plugin.compat import is_marked
from pytest_oloproof.plugin.options import is_asked_for
from pytest_oloproof.plugin.tenure import Tenure, tenured
from pytest_oloproof.store.location import store_path

if TYPE_CHECKING:
    from pathlib import Path

    from pytest_oloproof.calls.reads import ReadWatch
    from pytest_oloproof.plugin.collection import Collection
    from pytest_oloproof.plugin.recorder import Recorder
    from pytest_oloproof.plugin.settings import Settings

NAME = "oloproof-activation"
_WATCH = pytest.StashKey["ReadWatch"]()


def default_folder(config: pytest.Config) -> Path:
    """Where the store is if no suite file says. Not rootdir, which moves with the arguments."""
    return config.inipath.parent if config.inipath else config.invocation_params.dir


def watch_if_needed(config: pytest.Config) -> None:
    """A cached output can be trusted only if the system's imports were watched from the start."""
    if is_asked_for(config.known_args_namespace) or store_path(default_folder(config)).exists():
        watch(config, from_the_start=True)


def watch(config: pytest.Config, *, from_the_start: bool = False) -> ReadWatch:
    if _WATCH not in config.stash:
        from pytest_oloproof.calls.reads import ReadWatch

        config.stash[_WATCH] = ReadWatch(from_the_start=from_the_start)
        config.add_cleanup(config.stash[_WATCH].stop)
    return config.stash[_WATCH]


class Activation:
    def __init__(self, config: pytest.Config) -> None:
        self.finished = False
        self._config = config
        self._is_worker = hasattr(config, "workerinput")
        self._unopened_classes: set[pytest.Class] = set()
        # Not properties: pytest 8.3 reads every attribute of a plugin, in search of fixtures.
        self._settings: Settings | None = None
        self._recorder: Recorder | None = None
        self._collection: Collection | None = None
        self._tenure = Tenure()
        config.add_cleanup(self._tenure.end)  # now, so that it runs after pytest's own

    def _wake_settings(self) -> Settings:
        if self._settings is None:
            from pytest_oloproof.plugin.settings import Settings

            self._settings = Settings(self._config)
        return self._settings

    def _wake_recorder(self) -> Recorder:
        if self._recorder is None:
            with tenured():
                from pytest_oloproof.plugin.recorder import Recorder

            self._recorder = Recorder(self._wake_settings())
            self._register(recorder=self._recorder, tenure=self._tenure)
        return self._recorder

    def _wake_executor(self) -> Collection:
        if self._collection is None:
            with tenured():
                from pytest_oloproof.plugin.collection import Collection
                from pytest_oloproof.plugin.executor import Executor

            settings = self._wake_settings()
            self._collection = Collection(settings, self._unopened_classes)
            deliver = None if self._is_worker else self._wake_recorder().hear_closing
            executor = Executor(settings, self._collection, watch(self._config), deliver)
            self._register(collection=self._collection, executor=executor)
            if self._is_worker:
                self._register(tenure=self._tenure)
        return self._collection

    def _register(self, **plugins: object) -> None:
        for name, plugin in plugins.items():
            self._config.pluginmanager.register(plugin, f"oloproof-{name}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if is_asked_for(self._config.option):
            if self._config.pluginmanager.has_plugin("dsession"):  # xdist's controller
                self._wake_recorder()
            else:
                self._wake_executor()

    def pytest_sessionfinish(self) -> None:
        self.finished = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> Generator[None, Any, Any]:
        outcome = yield
        if is_marked(metafunc):
            self._wake_executor().declare_test(metafunc)
        return outcome

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(self) -> Generator[None, Any, Any]:
        node = yield
        if isinstance(node, pytest.Class):
            self._unopened_classes.add(node)
        return node

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Class):
            self._unopened_classes.discard(collector)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._is_worker and hasattr(report, "oloproof"):
            self._wake_recorder().hear_report(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        briefing = self._wake_settings().briefing() if is_asked_for(self._config.option) else {}
        same_disk = bool(node.gateway.spec.popen and not node.gateway.spec.chdir)
        node.workerinput["oloproof"] = {**briefing, "same_disk": same_disk}

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if closing := getattr(node, "workeroutput", {}).pop("oloproof", None):
            self._wake_recorder().hear_closing(closing)
