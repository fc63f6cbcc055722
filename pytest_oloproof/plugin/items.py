"""Taking an item that is a case through pytest's setup and call."""

import functools
import inspect
import time
from collections.abc import Callable, Generator
from typing import Any

import pytest

from pytest_oloproof.calls.failures import format_error
from pytest_oloproof.calls.job import NotCalled
from pytest_oloproof.calls.loop import run_sync
from pytest_oloproof.calls.usage import Usage, reported
from pytest_oloproof.errors import OloproofError
from pytest_oloproof.model.run import Execution
from pytest_oloproof.model.values import excerpt
from pytest_oloproof.plugin.agenda import Agenda
from pytest_oloproof.plugin.compat import arguments_of
from pytest_oloproof.plugin.conclusion import Concluder
from pytest_oloproof.plugin.fixtures import CALL_SYSTEM, TRIAL
from pytest_oloproof.plugin.messages import skip_message
from pytest_oloproof.plugin.settings import Settings
from pytest_oloproof.plugin.shortcut import Shortcut, fill_fixtures
from pytest_oloproof.plugin.suite_file import CaseItem
from pytest_oloproof.plugin.surroundings import project_modules
from pytest_oloproof.plugin.upcoming import Upcoming
from pytest_oloproof.running.trial import Trial
from pytest_oloproof.running.workshop import Workshop

_NEWS = pytest.StashKey[dict[str, str]]()  # attributes for the item's next report
_NOT_NEEDED = "oloproof: the rules were decided without this case"
_FAILURES = Exception, SystemExit, pytest.fail.Exception  # all but skips and Ctrl-C


class _Unneeded(pytest.skip.Exception):  # type: ignore[name-defined, misc]
    """A skip of ours, which is no choice of the user's."""


class ItemHooks:
    def __init__(self, settings: Settings, agenda: Agenda, workshop: Workshop) -> None:
        self._option, self._early_stop, self._workshop = (
            settings.option,
            agenda.early_stop,
            workshop,
        )
        self._concluder = Concluder(agenda, workshop.secrets)
        self._shortcut = Shortcut(settings.config)
        self._upcoming = Upcoming(agenda.early_stop, on_worker=bool(settings.worker))
        settings.config.stash[CALL_SYSTEM] = self._call_system

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not isinstance(item, CaseItem) or not self._shortcut.may_take(item, nextitem):
            return None
        trial, started = item.stash[TRIAL], time.time()
        if not self._is_needed(trial):
            return self._shortcut.skipped(item, _NOT_NEEDED)
        if not self._concluder.is_gated(trial) or not trial.runner.is_ready(trial):
            return None
        try:
            self._call_system(item)
        except OloproofError as error:  # about the calls ahead; this one's reply is in
            self._workshop.fail(error)
        return self._shortcut.passed(item, started, self._concluder.conclude(trial).news)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if (trial := item.stash.get(TRIAL, None)) is None:
            return (yield)
        try:
            return (yield)
        except (NotCalled, OloproofError) as reason:
            raise self._halted(reason) from None
        except _FAILURES:
            if not trial.has_failed:
                raise
            # The call phase tells of an output that did not come, unless it is a fixture's fault.
            if not trial.runner.suite.system and not self._concluder.is_gated(trial):
                item.stash[_NEWS] = self._concluder.conclude(trial).news
                raise
            return None

    @pytest.hookimpl(specname="pytest_runtest_setup", tryfirst=True)
    def pytest_runtest_setup_first(self, item: pytest.Item) -> None:
        if (trial := item.stash.get(TRIAL, None)) is None:
            return
        if not self._is_needed(trial):
            raise _Unneeded(_NOT_NEEDED)
        if not isinstance(item, pytest.Function):
            return
        if self._option.setuponly and not self._option.setupplan and "output" in item.fixturenames:
            raise _Unneeded("oloproof: setting up `output` would call the system")
        if self._shortcut.may_fill(item, trial):
            self._call_system(item)
            fill_fixtures(item, trial)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: Any, request: pytest.FixtureRequest
    ) -> Generator[None, Any, Any]:
        """A wider fixture may mock a system, and the user's own `output` fixture is one."""
        __tracebackhide__ = True
        if fixturedef.scope != "function" and (modules := project_modules([fixturedef])):
            self._workshop.live_fixtures[fixturedef.argname] = modules
            request.addfinalizer(lambda: self._workshop.live_fixtures.pop(fixturedef.argname, None))
        trial = request.node.stash.get(TRIAL, None) if fixturedef.argname == "output" else None
        if trial is None or trial.runner.suite.system:
            return (yield)
        usages: list[Usage] = []
        token, started = reported.set(usages), time.perf_counter()
        try:
            output = yield
        except _FAILURES as error:
            trial.execution = Execution(error=format_error(error))
            raise
        finally:
            reported.reset(token)
        latency_ms = round((time.perf_counter() - started) * 1000, 3)
        trial.runner.observe(trial, output, latency_ms, usages)
        return output

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        if (trial := pyfuncitem.stash.get(TRIAL, None)) is None:
            return None
        if trial.has_failed:
            return True
        # pytest-asyncio has wrapped its tests by now, and anyio runs its own.
        body = pyfuncitem.obj
        if not inspect.iscoroutinefunction(body):
            pyfuncitem.obj = _returning_nothing(body)
        elif "anyio_backend" not in pyfuncitem.funcargs:
            _returning_nothing(body)(**arguments_of(pyfuncitem))
            return True
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if (trial := item.stash.get(TRIAL, None)) is None:
            return (yield)
        started, raised = time.perf_counter(), None
        try:
            yield
        except (KeyboardInterrupt, pytest.exit.Exception, pytest.skip.Exception):
            raise
        except BaseException as error:  # a cancelled task too
            raised = None if trial.has_failed else error
        answered_for = self._concluder.judge_body(trial, raised, time.perf_counter() - started)
        try:
            self._call_system(item)
            item.stash[_NEWS], failure = self._concluder.conclude(trial)
        except (NotCalled, OloproofError) as reason:
            raise self._halted(reason) from None
        if raised is not None and not answered_for:
            raise raised
        if failure:
            pytest.fail(failure, pytrace=False)
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if news := item.stash.get(_NEWS, None):
            del item.stash[_NEWS]
            vars(report).update(news)
        elif call.excinfo and (trial := item.stash.get(TRIAL, None)):
            if report.skipped and not isinstance(call.excinfo.value, _Unneeded):
                suite, secrets = trial.runner.suite.name, self._workshop.secrets
                vars(report)["oloproof"] = skip_message(suite, trial.case.id, secrets)
            elif report.failed and call.when == "call":  # a subtest, while the body goes on
                self._concluder.judge_body(trial, call.excinfo.value, call.duration)
        return report

    def _call_system(self, item: pytest.Item) -> None:
        if (trial := item.stash[TRIAL]).execution is None:
            trial.runner.look_ahead(trial, lambda: self._upcoming.after(item))
            try:
                trial.runner.execution(trial)
            except pytest.fail.Exception as timeout:  # pytest-timeout has ended the wait
                trial.execution = Execution(error=str(timeout))

    def _is_needed(self, trial: Trial) -> bool:
        suite = trial.runner.suite.name
        return self._early_stop is None or self._early_stop.admits(suite, trial.case.id)

    def _halted(self, reason: Exception) -> _Unneeded:
        if isinstance(reason, OloproofError):
            self._workshop.fail(reason)
        self._workshop.failure = self._workshop.failure or str(reason)
        return _Unneeded(f"oloproof: {reason}")


def _returning_nothing(body: Callable[..., Any]) -> Callable[..., None]:
    """`return a == b` checks nothing, and pytest only warns of it."""

    @functools.wraps(body)
    def validate_judgment(*arguments: Any, **keywords: Any) -> None:
        __tracebackhide__ = True
        if (returned := run_sync(body(*arguments, **keywords))) is not None:
            raise TypeError(f"the test returned {excerpt(returned)}; use `assert`")

    return validate_judgment
