"""From suites to items: each item gets a case to run, and each suite a runner."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from pytest_oloproof.config.suite import Suite
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.values import digest, printable
from pytest_oloproof.plugin.call_fixtures import CallFixtures, call_fixtures, call_fixtures_of_test
from pytest_oloproof.plugin.compat import FixtureGraph, calls_of, noting_axes, relabelled
from pytest_oloproof.plugin.fixtures import CASE_RUN, own_copy
from pytest_oloproof.plugin.gc_tuning import gc_paused
from pytest_oloproof.plugin.marker import Declared, MarkedTest
from pytest_oloproof.plugin.options import Seen
from pytest_oloproof.plugin.settings import Settings
from pytest_oloproof.plugin.suite_file import SuiteFileCollector
from pytest_oloproof.running.runner import CaseRun, SuiteRunner


class Collection:
    """Declares the suites that pytest comes across, and ties their cases to items."""

    def __init__(self, settings: Settings, seen: Seen) -> None:
        self._settings, self.seen = settings, seen
        self.fixtures: dict[SuiteRunner, CallFixtures] = {}  # of every runner
        # A runner by its test or file and its system, and a case by its item's parent and name.
        self._runners: dict[tuple[str, str | None], SuiteRunner] = {}
        self._case_runs: dict[tuple[object, str], CaseRun] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Go into a folder such as `.ci` for its suite file, and for nothing else."""
        if not any(map(collection_path.is_relative_to, self._settings.shunned_folders)):
            return None
        return not any(file.is_relative_to(collection_path) for file in self._settings.suite_files)

    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> SuiteFileCollector | None:
        if file_path not in self._settings.suite_files:
            return None
        file = SuiteFileCollector.from_parent(parent, path=file_path)
        file.gather = self._declare_file
        return file

    @contextmanager
    def declaring(self, metafunc: pytest.Metafunc) -> Iterator[None]:
        """Around pytest's own parametrizing of a marked test."""
        test = None
        with self._settings.keeping_error(), gc_paused():
            self._settings.secrets.add_folder(metafunc.definition.path.parent)
            test = MarkedTest(metafunc)
        with noting_axes(metafunc) as axes:
            yield
        with self._settings.keeping_error(), gc_paused():
            if test:
                self._label_items(metafunc, test.suites(axes))

    def _label_items(self, metafunc: pytest.Metafunc, declared: list[Declared]) -> None:
        """Leave the test with one parameter set for each system, case and replicate."""
        definition, graph = metafunc.definition, FixtureGraph.of(metafunc.definition)
        sees_case = "case" in graph.requested or any(
            "case" in each.argnames for found in graph.definitions.values() for each in found
        )
        labelled = []
        for suite, calls in declared:
            fixtures = call_fixtures_of_test(metafunc, suite, calls)
            runner = self._runner(definition.nodeid, suite, fixtures)
            if not calls and suite.options.replicates == 1 and not suite.cases[0].group_id:
                run = CaseRun(runner, suite.cases[0], 0)
                self._case_runs[definition.parent, definition.name] = run
                return
            if not calls:
                metafunc.fixturenames.append("oloproof_case")  # only to have an id to write in
                metafunc.parametrize("oloproof_case", [None], ids=["case"])
            for call, case in zip(calls or calls_of(metafunc), suite.cases, strict=True):
                given = call.params.get("case")
                is_case = isinstance(given, Case)
                for label, run in _case_runs(runner, case, None if is_case else call.id):
                    own = {"case": own_copy(given)} if is_case and sees_case else {}
                    labelled.append(relabelled(call, label, own))
                    self._case_runs[definition.parent, f"{definition.name}[{label}]"] = run
        calls_of(metafunc)[:] = labelled

    def complete(self, items: list[pytest.Item]) -> None:
        """Give the items their cases, and see the whole of every suite that any is part of."""
        modules = {runner.suite.source for runner in self.fixtures}
        for unopened in sorted(self.seen.unopened_classes, key=lambda node: node.nodeid):
            if unopened.path in modules:
                _open(unopened)
        for item in items:
            if run := self._case_runs.get((item.parent, item.name)):
                item.stash[CASE_RUN] = run
            elif isinstance(item, pytest.Function) and item.get_closest_marker("oloproof"):
                problem = "the marker works on plain pytest tests, not on unittest's"
                raise ConfigError(problem, file=item.path, key=item.name)
        self._case_runs.clear()
        if self._settings.worker:
            _mark_xdist_groups(items, self._settings)

    def _declare_file(self, file: SuiteFileCollector) -> Iterator[pytest.Item]:
        with self._settings.keeping_error(), gc_paused():
            if self._settings.error:
                return  # importing the system may be slow, and could only add a second fault
            self._settings.secrets.add_folder(file.path.parent)
            suites, graph = file.load()
            for suite in suites:
                runner = self._runner(str(file.path), suite, call_fixtures(graph, suite))
                for case in suite.cases:
                    for label, run in _case_runs(runner, case):
                        item = file.item(label)
                        item.stash[CASE_RUN] = run
                        yield item

    def _runner(self, declared_in: str, suite: Suite, fixtures: CallFixtures) -> SuiteRunner:
        if (key := (declared_in, suite.system_name)) not in self._runners:
            runner = SuiteRunner(suite, self._settings.option.oloproof_concurrency)
            self._runners[key], self.fixtures[runner] = runner, fixtures
            secrets = self._settings.secrets
            secrets.add(suite.secrets())
            ids = (name for case in suite.cases for name in (case.id, case.group_id) if name)
            secrets.keep([*filter(None, suite.key), *suite.evaluators, *ids])
        return self._runners[key]


def _case_runs(
    runner: SuiteRunner, case: Case, own_label: str | None = None
) -> Iterator[tuple[str, CaseRun]]:
    """With the system and the group in each label, so that `-k` can select either."""
    label = own_label or case.id
    if case.group_id and case.group_id not in label:
        label = f"{case.group_id}-{label}"
    if runner.suite.system_name and not own_label:
        label = f"{runner.suite.system_name}-{label}"
    label, replicates = printable(label), runner.suite.options.replicates
    for replicate in range(replicates):
        yield f"{label}-r{replicate}" if replicates > 1 else label, CaseRun(runner, case, replicate)


def _mark_xdist_groups(items: list[pytest.Item], settings: Settings) -> None:
    """An early look needs all results so far, and xdist cannot tell workers to wait for one."""
    if settings.stops_early:
        settings.option.loadgroup = True
    for item in items if settings.option.loadgroup else ():
        if run := item.stash.get(CASE_RUN, None):
            group = "oloproof" if settings.stops_early else run.runner.suite.ordered_group(run.case)
            if group:
                item.add_marker(pytest.mark.xdist_group(digest(group)[:8]))


def _open(collector: pytest.Collector) -> None:
    for node in collector.collect():
        if isinstance(node, pytest.Collector):
            _open(node)
