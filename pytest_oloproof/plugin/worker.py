"""The session of a process that runs items: an xdist worker, or pytest on its own."""

import os
import threading
import time
from collections.abc import Callable, Generator
from dataclasses import replace

import pytest

from pytest_oloproof.calls.limits import WorkerQuota
from pytest_oloproof.model.run import SuiteRun
from pytest_oloproof.model.values import digest, plain
from pytest_oloproof.plugin.collect import Collection
from pytest_oloproof.plugin.compat import (
    before_threads_are_joined,
    conftest_options,
    owns_the_process,
)
from pytest_oloproof.plugin.distribution import announce_groups
from pytest_oloproof.plugin.fixtures import CASE_RUN
from pytest_oloproof.plugin.gc_tuning import gc_paused
from pytest_oloproof.plugin.messages import Closing
from pytest_oloproof.plugin.options import START, Start
from pytest_oloproof.plugin.planning import SessionPlan, plan_session
from pytest_oloproof.plugin.prefetch import RateLimitWait
from pytest_oloproof.plugin.redaction import Redaction
from pytest_oloproof.plugin.runtest import CaseHooks
from pytest_oloproof.plugin.settings import Settings
from pytest_oloproof.running.session import CallSession

_EXIT_GRACE_S = 2


class Worker:
    """Plans the session once its items are known, and tells the controller how it went."""

    def __init__(
        self, settings: Settings, collection: Collection, deliver: Callable[[Closing], None] | None
    ) -> None:
        """An xdist worker has no `deliver`: xdist carries its closing message."""
        self._settings, self._collection, self._deliver = settings, collection, deliver
        self._plan = SessionPlan()
        self._interrupted = False
        self.redaction = Redaction(settings.config, settings.secrets)
        start = settings.config.stash.get(START, None) or Start.now(settings.option)
        self._calls = CallSession(
            project=settings.project,
            key=settings.worker["testrunuid"] if settings.worker else os.urandom(8).hex(),
            quota=_quota(settings),
            started_ns=start.time_ns,
            preloaded=start.modules,
            project_options=_project_options(settings, start),
            resume_key=settings.resume_key,
            resuming=settings.resuming,
            secrets=settings.secrets,
        )

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        settings, fixtures = self._settings, self._collection.fixtures
        with settings.keeping_error():
            self._collection.complete(items)
        yield  # other plugins select and shuffle first
        is_broken = session.testsfailed and not settings.option.continue_on_collection_errors
        if not settings.error and not (settings.gating and is_broken):
            with settings.keeping_error(), gc_paused():
                self._plan = plan_session(items, self._collection, settings, self._calls)
        if settings.error or (settings.gating and is_broken):
            items.clear()  # xdist would go on, and pay for a run that cannot count
        elif fixtures:
            register = settings.config.pluginmanager.register
            hooks = CaseHooks(settings.config, self._plan, self._calls, self.redaction)
            register(hooks, "oloproof-cases")
            if any(runner.limiter for runner in fixtures):
                register(RateLimitWait(), "oloproof-rate-limit")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._settings.worker:
            runs = (item.stash.get(CASE_RUN, None) for item in session.items)
            groups = [run and run.runner.suite.ordered_group(run.case) for run in runs]
            announce_groups(self._settings.worker, groups)

    def pytest_keyboard_interrupt(self) -> None:
        self._interrupted = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        settings, calls = self._settings, self._calls
        calls.close(interrupted=self._interrupted)
        for runner in self._plan.fixtures:
            self._plan.note_observations(runner, wait=False)
        for runner in self._collection.fixtures:
            runner.close()
        error = settings.error and (str(settings.error), settings.error.exit_code)
        failure = (calls.failure, 5) if calls.failure else None
        suites = [self._as_run(suite) for suite in self._plan.suites.values()]
        closing = Closing(suites, calls.spend, calls.notes, error or failure)
        if self._deliver:
            self._deliver(closing.redacted(calls.secrets))
        else:
            session.config.workeroutput["oloproof"] = closing.text(calls.secrets)  # type: ignore[attr-defined]
        if calls.left_calls_running and (settings.worker or owns_the_process()):
            _exit_despite_hung_threads(session)

    def _as_run(self, suite: SuiteRun) -> SuiteRun:
        """With the fingerprints of all its tests' systems, so that shards can be compared."""
        runners = [each for each in self._plan.fixtures if each.suite.key == suite.key]
        identity = {
            f"{system.target}: {label}" if runners[1:] else label: content
            for runner in runners
            if (system := runner.suite.system)
            for label, content in runner.caching.steady_parts().items()
        }
        early_stop = self._plan.early_stop
        stopped_after = early_stop.stopped_after.get(suite.key) if early_stop else None
        return replace(suite, identity=identity, stopped_after=stopped_after)


def _project_options(settings: Settings, start: Start) -> dict[str, str]:
    """Digests of the options that the project's conftests add, such as one that picks a model."""
    return {
        f"option {name}": digest(plain(settings.config.getoption(name, None)))
        for name in ("override_ini", *conftest_options(settings.config, start.options))
    }


def _quota(settings: Settings) -> WorkerQuota:
    if not (worker := settings.worker):
        return WorkerQuota()
    same_disk = worker["oloproof"]["same_disk"]
    if settings.stops_early:  # one worker makes all the calls
        return WorkerQuota(same_disk=same_disk)
    count = worker["workercount"]
    return WorkerQuota(int(worker["workerid"].removeprefix("gw")) % count, count, same_disk)


def _exit_despite_hung_threads(session: pytest.Session) -> None:
    """Python's exit would wait for every thread that a hung call has started."""
    exiting = threading.Event()

    def leave() -> None:
        exiting.wait()
        time.sleep(_EXIT_GRACE_S)
        os._exit(int(session.exitstatus))

    threading.Thread(target=leave, name="oloproof-exit", daemon=True).start()
    before_threads_are_joined(exiting.set)
