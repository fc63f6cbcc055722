"""Taking an item that is a case through pytest's setup, call and teardown."""

import functools
import inspect
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, suppress
from typing import Any

import pytest

from pytest_oloproof.calls.loop import fixture_loops
from pytest_oloproof.config.importing import importing_from
from pytest_oloproof.config.plan import plain_case
from pytest_oloproof.errors import CallFailed, OloproofError
from pytest_oloproof.model.rating import as_rated, ratings_of
from pytest_oloproof.model.run import Execution, Result
from pytest_oloproof.plugin.bodies import (
    awaiting_nothing,
    detached_body,
    judge_body,
    keeping_what_it_raises,
    returning_nothing,
)
from pytest_oloproof.plugin.compat import argument_names, fail_fixture, loops_run
from pytest_oloproof.plugin.fixtures import CALL_SYSTEM, CASE_RUN
from pytest_oloproof.plugin.gc_tuning import gc_relaxed
from pytest_oloproof.plugin.messages import result_message, skip_message
from pytest_oloproof.plugin.planning import SessionPlan
from pytest_oloproof.plugin.prefetch import Prefetcher, has_output, shares_calls
from pytest_oloproof.plugin.redaction import Redaction
from pytest_oloproof.plugin.shortcut import Shortcut, fill_fixtures
from pytest_oloproof.plugin.suite_file import CaseItem
from pytest_oloproof.running.runner import CaseRun
from pytest_oloproof.running.session import CallSession

_REPORT_ATTRIBUTES = pytest.StashKey[dict[str, Any]]()  # for the item's next report
_NOT_NEEDED = "oloproof: the rules were decided without this case"
_FAILURES = Exception, SystemExit, pytest.fail.Exception  # all but skips and Ctrl-C
_NO_VERDICT_ON_THE_BODY = KeyboardInterrupt, pytest.exit.Exception, pytest.skip.Exception


class _NotRun(pytest.skip.Exception):  # type: ignore[name-defined, misc]
    """A skip of ours, which is no choice of the user's."""


class CaseHooks:
    """pytest's runtest hooks for cases, in the order in which an item meets them."""

    def __init__(
        self, config: pytest.Config, plan: SessionPlan, calls: CallSession, redaction: Redaction
    ) -> None:
        self._option, self._plan, self._calls = config.option, plan, calls
        self._rated = {(each.suite, each.case) for each in plan.ratings.values()}
        self._is_local = not hasattr(config, "workerinput")
        self._shortcut = Shortcut(config)
        self._prefetcher = Prefetcher(config, plan.early_stop)
        self._redaction = redaction
        self._in_suite: ExitStack | None = None
        config.stash[CALL_SYSTEM] = self._call_system_for_fixture

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        self._calls.recorder.start()
        self._redaction.prints.attach()
        try:
            return (yield)
        finally:  # before fixtures are torn down, and with them any mock of a paid service
            self._calls.halt()
            self._leave_suite()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not isinstance(item, CaseItem) or not self._shortcut.may_take(item, nextitem):
            return None
        run, started = item.stash[CASE_RUN], time.time()
        if not self._is_needed(run):
            return self._shortcut.report_skip(item, _NOT_NEEDED)
        if not self._plan.is_gated(run) or not has_output(run):
            return None
        try:
            self._call_system(item)
            attributes, _ = self._conclude(item)
        except OloproofError as reason:
            return self._shortcut.report_skip(item, str(self._not_run(reason)))
        return self._shortcut.report_pass(item, started, attributes)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if (run := item.stash.get(CASE_RUN, None)) is None:
            return (yield)
        try:
            return (yield)
        except OloproofError as reason:
            raise self._not_run(reason) from None
        except _FAILURES as error:
            is_other_fixture = run.production is not None
            try:
                run.runner.abandon_production(run, error)
            except OloproofError as reason:
                raise self._not_run(reason) from None
            if not run.has_failed:
                raise
            # The call phase tells of an output that did not come, unless it is a fixture's fault.
            if is_other_fixture or not (run.runner.suite.system or self._plan.is_gated(run)):
                item.stash[_REPORT_ATTRIBUTES], _ = self._conclude(item)
                raise
            return None

    @pytest.hookimpl(specname="pytest_runtest_setup", tryfirst=True)
    def pytest_runtest_setup_first(self, item: pytest.Item) -> None:
        if (run := item.stash.get(CASE_RUN, None)) is None:
            return
        self._enter_suite(run)
        if not self._is_needed(run):
            raise _NotRun(_NOT_NEEDED)
        if not isinstance(item, pytest.Function):
            return
        if self._option.setuponly and not self._option.setupplan and "output" in item.fixturenames:
            raise _NotRun("oloproof: setting up `output` would call the system")
        if self._shortcut.may_fill(item, run, self._plan.fixtures[run.runner]) and has_output(run):
            self._call_system(item)
            fill_fixtures(item, run)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: Any, request: pytest.FixtureRequest
    ) -> Generator[None, Any, Any]:
        """A fixture may make the output, or help to judge it. An async one has a loop to share."""
        __tracebackhide__ = True
        set_up = _sharing_its_loop(fixturedef.func, request)
        if (run := request.node.stash.get(CASE_RUN, None)) is None:
            return (yield from set_up)
        runner, name = run.runner, fixturedef.argname
        fixtures = self._plan.fixtures[runner]
        try:
            if name == "output" and not runner.suite.system:
                with runner.producing(run) as made:
                    made.append((yield))
                if run.execution and run.execution.error:
                    raise CallFailed(run.execution.error)
                return made[0]
            if name in fixtures.judging:
                with runner.judging(run, name, serving=fixtures.judging[name]):
                    return (yield from set_up)
            if name in fixtures.producing and run.execution is None:
                runner.begin_production(run)
        except (OloproofError, CallFailed) as reason:
            fail_fixture(fixturedef, request, reason)
            raise
        return (yield from set_up)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if (run := item.stash.get(CASE_RUN, None)) is None:
            return (yield)
        try:
            had_output = not run.has_failed
            raised = yield from self._run_body(item, run)
            if had_output:
                judge_body(run, raised)
            self._call_system(item)
            item.stash[_REPORT_ATTRIBUTES], failure = self._conclude(item)
        except OloproofError as reason:
            raise self._not_run(reason) from None
        if raised is not None and had_output and not self._plan.answers_for_body(run):
            raise raised
        if failure:
            pytest.fail(failure, pytrace=False)
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        if (run := pyfuncitem.stash.get(CASE_RUN, None)) is None:
            return None
        if run.has_failed:
            return True
        if run.call and not run.runner.suite.system:  # the body ran on a thread
            run.execution = run.call.result()
            if run.raised:
                raise run.raised
            return True
        # pytest-asyncio has wrapped its tests by now, and anyio runs its own.
        body = pyfuncitem.obj
        if not inspect.iscoroutinefunction(body):
            pyfuncitem.obj = returning_nothing(body)
        elif "anyio_backend" not in pyfuncitem.funcargs:
            arguments = {name: pyfuncitem.funcargs[name] for name in argument_names(pyfuncitem)}
            returning_nothing(body)(**arguments)
            return True
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, None, None]:
        if (run := item.stash.get(CASE_RUN, None)) is None:
            return (yield)
        runner = run.runner
        with suppress(OloproofError):  # a fixture skipped the case, or the run was stopped
            runner.abandon_production(run, None)
        if shares_calls(item, nextitem):
            return (yield)
        self._plan.note_observations(runner, wait=True)
        self._calls.settle()
        self._prefetcher.forget()
        runner.forget_groups()
        try:
            return (yield)
        finally:
            self._leave_suite()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report, secrets = (yield), self._calls.secrets
        if (run := item.stash.get(CASE_RUN, None)) is None:
            return report
        if attributes := item.stash.get(_REPORT_ATTRIBUTES, None):
            del item.stash[_REPORT_ATTRIBUTES]
            vars(report).update(attributes)
        elif call.excinfo and report.skipped and not isinstance(call.excinfo.value, _NotRun):
            vars(report)["oloproof"] = skip_message(run.runner.suite.key, run.case.id, secrets)
        elif call.excinfo and report.failed and call.when == "call":  # a subtest; the body goes on
            judge_body(run, call.excinfo.value)
        if report.failed:
            vars(report)["oloproof_case"] = True
        self._redaction.hide_in(report)
        return report

    def _enter_suite(self, run: CaseRun) -> None:
        if self._in_suite is None:
            self._in_suite, system = ExitStack(), run.runner.suite.system
            self._redaction.prints.attach()
            self._calls.watch()
            if system:
                self._in_suite.enter_context(gc_relaxed())
            if system and system.imported_from:
                self._in_suite.enter_context(importing_from(system.imported_from))

    def _leave_suite(self) -> None:
        if self._in_suite:
            self._in_suite.close()
        self._in_suite = None

    def _is_needed(self, run: CaseRun) -> bool:
        early_stop = self._plan.early_stop
        return early_stop is None or early_stop.admits(run.runner.suite.key, run.case.id)

    def _call_system_for_fixture(self, request: pytest.FixtureRequest) -> None:
        # A mock may come later among the test's arguments.
        names = self._plan.fixtures[request.node.stash[CASE_RUN].runner].before_call
        self._call_system(request.node, {name: request.getfixturevalue(name) for name in names})

    def _call_system(self, item: pytest.Item, fixtures: Mapping[str, Any] | None = None) -> None:
        if (run := item.stash[CASE_RUN]).execution is None and (system := run.runner.suite.system):
            if system.fixtures and not run.is_started:
                values = fixtures or vars(item)["funcargs"]
                run.runner.system_calls.fixture_values = {
                    name: values[name] for name in system.fixtures
                }
            self._prefetcher.prefetch(item)
            try:
                run.runner.execution(run)
            except pytest.fail.Exception as timeout:  # pytest-timeout has ended the wait
                run.execution = Execution(error=str(timeout))

    def _run_body(
        self, item: pytest.Item, run: CaseRun
    ) -> Generator[None, None, BaseException | None]:
        """Let pytest run the body, recording its model requests. Returns what it raised."""
        __tracebackhide__ = True
        runner = run.runner
        if isinstance(item, pytest.Function) and inspect.iscoroutinefunction(item.obj):
            item.obj = awaiting_nothing(item.obj)
        try:
            if runner.suite.system or run.execution is not None:
                with runner.judging(run, runner.body_criterion or "test body"):
                    yield
            elif runner.calls_ahead:
                self._prefetcher.prefetch(item, functools.partial(detached_body, item))
                yield
            else:
                with runner.producing(run), keeping_what_it_raises(run):
                    yield
        except (*_NO_VERDICT_ON_THE_BODY, OloproofError):
            raise
        except BaseException as error:  # a cancelled task too
            return error
        return run.raised

    def _conclude(self, item: pytest.Item) -> tuple[dict[str, Any], str | None]:
        """The attributes of the item's report, and why it fails if no rule answers for it."""
        run, plan, secrets = item.stash[CASE_RUN], self._plan, self._calls.secrets
        if run.call and run.call.printed:
            item.add_report_section("call", "stdout", secrets.hidden("".join(run.call.printed)))
        suite, result = run.runner.suite.key, run.runner.take_result(run)
        if plan.early_stop:
            plan.early_stop.heard(suite, result)
        message = result_message(suite, result, secrets, is_local=self._is_local)
        if (run.runner.suite.name, run.case.id) in self._rated:
            stored, case = plan.suites[suite], plain_case(run.case)
            result = as_rated(stored, result, ratings_of(stored, case, result, plan.ratings))
        outcome = result.outcome
        fails = outcome in ("missed", "errored") and not plan.is_gated(run)
        failure = secrets.hidden(_faults(result)) if fails else None
        return {"oloproof": message, "oloproof_outcome": outcome}, failure

    def _not_run(self, reason: OloproofError) -> _NotRun:
        self._calls.failure = self._calls.failure or str(reason)
        return _NotRun(f"oloproof: {self._calls.secrets.hidden(str(reason))}")


def _sharing_its_loop(
    fixture: Callable[..., Any], request: pytest.FixtureRequest
) -> Generator[None, Any, Any]:
    """While an async fixture is set up, async systems run on its loop, as its connections need."""
    __tracebackhide__ = True
    function = inspect.unwrap(fixture)
    if not (inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)):
        return (yield)
    with loops_run() as loops:
        value = yield
    for loop in loops[-1:]:
        fixture_loops.append(loop)
        request.addfinalizer(functools.partial(fixture_loops.remove, loop))
    return value


def _faults(result: Result) -> str:
    return result.execution.error or "\n".join(
        f"{name}: {judgment.explanation or 'failed'}"
        for name, judgment in result.judgments.items()
        if judgment.passed is False or judgment.status == "missing"
    )
