"""The session of a process that runs items: a worker, or pytest on its own."""

import os
import threading
import time
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from typing import Any

import pytest

from pytest_oloproof.calls.limits import Share
from pytest_oloproof.calls.reads import ReadWatch
from pytest_oloproof.config.importing import put_first
from pytest_oloproof.credentials import Secrets
from pytest_oloproof.model.run import SuiteRun
from pytest_oloproof.plugin.agenda import Agenda, draw_up
from pytest_oloproof.plugin.collection import Collection
from pytest_oloproof.plugin.fixtures import TRIAL
from pytest_oloproof.plugin.items import ItemHooks
from pytest_oloproof.plugin.messages import Closing
from pytest_oloproof.plugin.settings import Settings
from pytest_oloproof.running.runner import Runner
from pytest_oloproof.running.workshop import Workshop

_EXIT_GRACE_S = 2
_REPORTS = ("xmlpath", "oloproof_json", "oloproof_markdown", "oloproof_html", "oloproof_save")


class Executor:
    def __init__(
        self,
        settings: Settings,
        collection: Collection,
        watch: ReadWatch,
        deliver: Callable[[Closing], None] | None,
    ) -> None:
        """A worker has no `deliver`: xdist carries its closing message."""
        self._settings, self._collection, self._deliver = settings, collection, deliver
        self._agenda = Agenda()
        self._interrupted = False
        self._runner: Runner | None = None
        session = settings.worker["testrunuid"] if settings.worker else os.urandom(8).hex()
        option = partial(settings.config.getoption, default=None)
        share = _share(settings)
        self._workshop = Workshop(settings.project, session, share, watch, Secrets(()), option)
        watch.reports |= {str(settings.path(path)) for path in map(option, _REPORTS) if path}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        settings, workshop = self._settings, self._workshop
        with settings.keeping_error():
            self._collection.complete(items)
        yield  # other plugins select and shuffle first
        runners = self._collection.runners
        workshop.secrets.add(each for runner in runners for each in runner.suite.secrets())
        if (
            settings.gating
            and session.testsfailed
            and not settings.option.continue_on_collection_errors
        ):
            items.clear()  # xdist would go on, and pay for a run that cannot count
            return
        if not settings.error:
            with settings.keeping_error():
                self._agenda = draw_up(items, runners, settings, workshop)
        if settings.error:
            items.clear()
        hooks = ItemHooks(settings, self._agenda, workshop)
        settings.config.pluginmanager.register(hooks, "oloproof-items")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except KeyboardInterrupt:
            self._interrupted = True
            raise
        finally:  # before fixtures are torn down, and with them any mock of a paid service
            self._workshop.stop("The run has ended.")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        if (trial := item.stash.get(TRIAL, None)) and trial.runner is not self._runner:
            self._runner, system = trial.runner, trial.runner.suite.system
            if system and system.imported_from:
                put_first(system.imported_from)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """pytest shows a test's arguments, asserts and logs, and any may hold an echoed key."""
        report, secrets = (yield), self._workshop.secrets
        if TRIAL in item.stash:
            if report.failed and secrets.appear_in(text := report.longreprtext):
                report.longrepr = secrets.hidden(text)
            report.sections = [(title, secrets.hidden(text)) for title, text in report.sections]
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        settings, workshop = self._settings, self._workshop
        workshop.close(in_a_hurry=self._interrupted)
        for runner in self._collection.runners:
            for evaluator in runner.suite.evaluators.values():
                evaluator.close()
        generations = workshop.opened
        if not workshop.share.same_disk:
            if not (self._interrupted or workshop.failure):
                with settings.keeping_error():
                    workshop.generations.close(generations)
            generations = []
        error = settings.error and (str(settings.error), settings.error.exit_code)
        plans = [self._as_run(plan) for plan in self._agenda.plans.values()]
        failure = (workshop.failure, 5) if workshop.failure else None
        closing = Closing(plans, workshop.spend, workshop.notes, generations, error or failure)
        if self._deliver:
            self._deliver(closing.without(workshop.secrets))
        else:
            session.config.workeroutput["oloproof"] = closing.text(workshop.secrets)  # type: ignore[attr-defined]
        if workshop.left_calls_running:
            _exit_despite_hung_threads(session)

    def _as_run(self, plan: SuiteRun) -> SuiteRun:
        runners = [each for each in self._collection.runners if each.suite.name == plan.name]
        seen = [each.identity for each in runners if each.identity]
        reads = {path: was for each in seen for path, was in each.files_used().read.items()}
        identity = seen[0].parts if seen else {}
        if len(runners) > 1:  # of all its tests, so that shards that ran different ones agree
            identity = {
                f"{system.target}: {label}": content
                for runner in runners
                if (system := runner.suite.system)
                for label, content in runner.current_identity().parts.items()
            }
        early_stop = self._agenda.early_stop
        stopped_after = early_stop.stopped_after.get(plan.name) if early_stop else None
        return replace(plan, identity=identity, reads=reads, stopped_after=stopped_after)


def _share(settings: Settings) -> Share:
    if not (worker := settings.worker):
        return Share()
    same_disk = worker["oloproof"]["same_disk"]
    if settings.stops_early:  # one worker makes all the calls
        return Share(same_disk=same_disk)
    count = worker["workercount"]
    return Share(int(worker["workerid"].removeprefix("gw")) % count, count, same_disk)


def _exit_despite_hung_threads(session: pytest.Session) -> None:
    """Python's exit waits for every thread that a hung call has started. We do not."""
    exiting = threading.Event()

    def leave() -> None:
        exiting.wait()
        time.sleep(_EXIT_GRACE_S)
        os._exit(int(session.exitstatus))

    threading.Thread(target=leave, name="oloproof-exit", daemon=True).start()
    # Unlike `atexit`, this runs before the threads are joined. concurrent.futures relies on it.
    register: Any = threading._register_atexit  # type: ignore[attr-defined]
    register(exiting.set)
