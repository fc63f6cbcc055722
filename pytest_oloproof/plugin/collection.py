"""From suites to items: each item gets a trial, and each suite a runner."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_oloproof.config.suite import Suite
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.values import printable
from pytest_oloproof.plugin.compat import FixtureGraph, calls_of, relabelled
from pytest_oloproof.plugin.fixtures import TRIAL, own_copy
from pytest_oloproof.plugin.inline import declared_suite
from pytest_oloproof.plugin.settings import Settings
from pytest_oloproof.plugin.suite_file import SuiteFile
from pytest_oloproof.plugin.surroundings import surroundings_in, surroundings_of_test
from pytest_oloproof.plugin.tenure import tenured
from pytest_oloproof.running.runner import Runner, Surroundings
from pytest_oloproof.running.trial import Trial


class Collection:
    def __init__(self, settings: Settings, unopened_classes: set[pytest.Class]) -> None:
        self._settings, self._unopened_classes = settings, unopened_classes
        self._runners: dict[str, Runner] = {}  # by the node id of the test or the file
        self._trials: dict[tuple[pytest.Collector | None, str], Trial] = {}  # by parent and name

    @property
    def runners(self) -> list[Runner]:
        return list(self._runners.values())

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Go into a folder such as `.ci` for its suite file, and for nothing else."""
        if not any(map(collection_path.is_relative_to, self._settings.shunned_folders)):
            return None
        return not any(file.is_relative_to(collection_path) for file in self._settings.suite_files)

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> SuiteFile | None:
        if file_path not in self._settings.suite_files:
            return None
        file = SuiteFile.from_parent(parent, path=file_path)
        file.gather = self._declare_file
        return file

    def declare_test(self, metafunc: pytest.Metafunc) -> None:
        definition = metafunc.definition
        with self._settings.keeping_error(), tenured():
            suite = declared_suite(metafunc)
            runner = self._runner(definition.nodeid, suite, surroundings_of_test(metafunc))
            calls, graph = calls_of(metafunc), FixtureGraph.of(definition)
            sees_case = "case" in graph.requested or any(
                "case" in each.argnames for found in graph.definitions.values() for each in found
            )
            if not calls and (suite.options.replicates > 1 or suite.cases[0].group_id):
                metafunc.fixturenames.append("oloproof_case")  # only to have an id to write in
                metafunc.parametrize("oloproof_case", [None], ids=["case"])
                calls = calls_of(metafunc)
            if not calls:
                self._trials[definition.parent, definition.name] = Trial(runner, suite.cases[0], 0)
                return
            labelled = []
            for call, case in zip(calls, suite.cases, strict=True):
                given = call.params.get("case")
                is_case = isinstance(given, Case)
                for label, trial in _trials(runner, case, case.id if is_case else call.id):
                    own = {"case": own_copy(given)} if is_case and sees_case else {}
                    labelled.append(relabelled(call, label, own))
                    self._trials[definition.parent, f"{definition.name}[{label}]"] = trial
            calls[:] = labelled

    def complete(self, items: list[pytest.Item]) -> None:
        """Give the items their trials, and see the whole of every suite that any is part of."""
        modules = {runner.suite.source for runner in self.runners}
        for unopened in sorted(self._unopened_classes, key=lambda node: node.nodeid):
            if unopened.path in modules:
                _open(unopened)
        for item in items:
            if trial := self._trials.get((item.parent, item.name)):
                item.stash[TRIAL] = trial
            elif isinstance(item, pytest.Function) and item.get_closest_marker("oloproof"):
                problem = "the marker works on plain pytest tests, not on unittest's"
                raise ConfigError(problem, file=item.path, key=item.name)
        self._trials.clear()
        if self._settings.worker and self._settings.stops_early:
            _keep_on_one_worker(items, self._settings.config)

    def _declare_file(self, file: SuiteFile) -> Iterator[pytest.Item]:
        with self._settings.keeping_error(), tenured():
            if self._settings.error:
                return  # importing the system may be slow, and could only add a second fault
            suite, graph = file.load()
            runner = self._runner(str(file.path), suite, surroundings_in(graph))
            for case in suite.cases:
                for label, trial in _trials(runner, case, case.id):
                    item = file.item(label)
                    item.stash[TRIAL] = trial
                    yield item

    def _runner(self, key: str, suite: Suite, surroundings: Surroundings) -> Runner:
        concurrency = self._settings.option.oloproof_concurrency
        return self._runners.setdefault(key, Runner(suite, surroundings, concurrency))


def _trials(runner: Runner, case: Case, label: str) -> Iterator[tuple[str, Trial]]:
    """With the group in each label, so that `-k` can select a conversation."""
    if case.group_id and case.group_id not in label:
        label = f"{case.group_id}-{label}"
    label, replicates = printable(label), runner.suite.options.replicates
    for replicate in range(replicates):
        yield f"{label}-r{replicate}" if replicates > 1 else label, Trial(runner, case, replicate)


def _keep_on_one_worker(items: list[pytest.Item], config: pytest.Config) -> None:
    """A look needs all results so far, and xdist has no way to tell workers to wait for one."""
    config.option.loadgroup = True
    for item in items:
        if TRIAL in item.stash:
            item.add_marker(pytest.mark.xdist_group("oloproof"))


def _open(collector: pytest.Collector) -> None:
    for node in collector.collect():
        if isinstance(node, pytest.Collector):
            _open(node)
