"""Waking the rest of the plugin at the first sign that this session uses it.

A process that runs items gets a Worker, and one that hears their reports gets a Controller.
Without xdist one process is both.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_oloproof.plugin.compat import has_marked_parameters
from pytest_oloproof.plugin.distribution import GroupScheduling
from pytest_oloproof.plugin.gc_tuning import gc_paused, skip_final_collections
from pytest_oloproof.plugin.options import Seen, is_asked_for

if TYPE_CHECKING:
    from pytest_oloproof.plugin.collect import Collection
    from pytest_oloproof.plugin.controller import Controller
    from pytest_oloproof.plugin.settings import Settings


class Activation:
    """The one plugin object that every session has."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._is_xdist_worker = hasattr(config, "workerinput")
        self._groups = GroupScheduling()
        self._seen = Seen(set(), set())
        # Not properties: pytest 8.3 reads every attribute of a plugin, in search of fixtures.
        self._settings: Settings | None = None
        self._controller: Controller | None = None
        self._collection: Collection | None = None

    def _wake_settings(self) -> Settings:
        if self._settings is None:
            with gc_paused():
                from pytest_oloproof.plugin.settings import Settings

                self._settings = Settings(self._config)
        return self._settings

    def _wake_controller(self) -> Controller:
        if self._controller is None:
            with gc_paused():
                from pytest_oloproof.plugin.controller import Controller

            self._controller = Controller(self._wake_settings())
            self._register(controller=self._controller)
        return self._controller

    def _wake_worker(self) -> Collection:
        if self._collection is None:
            with gc_paused():
                from pytest_oloproof.plugin.collect import Collection
                from pytest_oloproof.plugin.worker import Worker

            settings = self._wake_settings()
            self._collection = Collection(settings, self._seen)
            deliver = None if self._is_xdist_worker else self._wake_controller().hear_closing
            worker = Worker(settings, self._collection, deliver)
            self._register(collection=self._collection, worker=worker, redaction=worker.redaction)
        return self._collection

    def _register(self, **plugins: object) -> None:
        for name, plugin in plugins.items():
            self._config.pluginmanager.register(plugin, f"oloproof-{name}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._settings:
            skip_final_collections(ran_test_code=any(i.path.suffix == ".py" for i in session.items))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if is_asked_for(self._config.option):
            if self._config.pluginmanager.has_plugin("dsession"):  # xdist's controller
                self._wake_controller()
            else:
                self._wake_worker()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> Generator[None, Any, Any]:
        if metafunc.definition.get_closest_marker("oloproof"):
            with self._wake_worker().declaring(metafunc):
                return (yield)
        outcome = yield
        if has_marked_parameters(metafunc):
            with self._wake_worker().declaring(metafunc):
                pass
        return outcome

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        made = yield
        self._seen.modules.add(collector.path)
        # The hook gives a node or a list of them, and pytest-asyncio always makes it a list.
        nodes = made if isinstance(made, list | tuple) else [made]
        self._seen.unopened_classes.update(n for n in nodes if isinstance(n, pytest.Class))
        return made

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Class):
            self._seen.unopened_classes.discard(collector)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self._is_xdist_worker and hasattr(report, "oloproof"):
            self._wake_controller().hear_report(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        briefing = self._wake_settings().briefing() if is_asked_for(self._config.option) else {}
        same_disk = bool(node.gateway.spec.popen and not node.gateway.spec.chdir)
        channel = self._groups.open_channel(node)
        node.workerinput["oloproof"] = {**briefing, "same_disk": same_disk, "channel": channel}

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        self._groups.apply(self._config)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if closing := getattr(node, "workeroutput", {}).pop("oloproof", None):
            self._wake_controller().hear_closing(closing)
