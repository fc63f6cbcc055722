"""Running an item that is a case: its output, its judgments, and whether it passes."""

import inspect
import re
import time
from collections.abc import Generator, Iterator
from itertools import takewhile
from typing import Any

import pytest

from pytest_oloproof.errors import OloproofError
from pytest_oloproof.evaluators.code import BodyEvaluator, is_run_by_pytest
from pytest_oloproof.evaluators.judging import without_output
from pytest_oloproof.judgment import PASSED, Judgment
from pytest_oloproof.plugin import messages
from pytest_oloproof.plugin.agenda import Agenda
from pytest_oloproof.plugin.fixtures import BEFORE_CALL, TRIAL
from pytest_oloproof.plugin.internals import arguments_of, queued_on_worker
from pytest_oloproof.plugin.settings import Settings
from pytest_oloproof.plugin.shortcut import Shortcut, fill_fixtures
from pytest_oloproof.plugin.suite_file import CaseItem
from pytest_oloproof.rating import as_rated, ratings_of
from pytest_oloproof.results import Execution, Result
from pytest_oloproof.running.trial import Trial
from pytest_oloproof.running.workshop import Workshop
from pytest_oloproof.suite.plan import plain_case
from pytest_oloproof.systems.failures import described
from pytest_oloproof.systems.job import NotCalled
from pytest_oloproof.systems.loop import resolved
from pytest_oloproof.systems.usage import Usage, reported
from pytest_oloproof.values import plain

_NEWS = pytest.StashKey[dict[str, str]]()  # attributes for the item's next report
_NOT_NEEDED = "oloproof: the rules were decided without this case"
_MAY_BE_SKIPPED = {"skip", "skipif", "xfail"}


class _Unneeded(pytest.skip.Exception):  # type: ignore[name-defined, misc]
    """A skip of ours, which is no choice of the user's."""


class ItemHooks:
    def __init__(self, settings: Settings, agenda: Agenda, workshop: Workshop) -> None:
        self._settings, self._agenda, self._workshop = settings, agenda, workshop
        self._shortcut = Shortcut(settings.config)
        self._positions: dict[pytest.Item, int] = {}
        self._rated_cases = {(each.suite, each.case) for each in agenda.ratings.values()}
        settings.config.stash[BEFORE_CALL] = self._before_call

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not isinstance(item, CaseItem) or not self._shortcut.may_take(item, nextitem):
            return None
        trial, started = item.stash[TRIAL], time.time()
        if not self._is_needed(trial):
            return self._shortcut.skipped(item, _NOT_NEEDED)
        if trial.runner.suite.name not in self._agenda.covered or not trial.runner.is_ready(trial):
            return None
        try:
            self._call_system(item, trial)
        except OloproofError as error:
            self._workshop.fail(error)
        return self._shortcut.passed(item, started, self._news(trial, self._finish(trial)))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        trial = item.stash.get(TRIAL, None)
        try:
            yield
        except (NotCalled, OloproofError) as reason:
            raise self._halted(reason) if trial else reason from None
        except (Exception, SystemExit, pytest.fail.Exception):
            if not trial or not trial.execution or trial.execution.error is None:
                raise
            # The call phase tells of an output that did not come, unless pytest can tell it better.
            if (
                not trial.runner.suite.system
                and trial.runner.suite.name not in self._agenda.covered
            ):
                item.stash[_NEWS] = self._news(trial, self._finish(trial))
                raise

    @pytest.hookimpl(specname="pytest_runtest_setup", tryfirst=True)
    def pytest_runtest_setup_first(self, item: pytest.Item) -> None:
        if (trial := item.stash.get(TRIAL, None)) is None:
            return
        if not self._is_needed(trial):
            raise _Unneeded(_NOT_NEEDED)
        if isinstance(item, pytest.Function) and self._shortcut.may_fill(item, trial):
            self._call_system(item, trial)
            fill_fixtures(item, trial)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: Any, request: pytest.FixtureRequest
    ) -> Generator[None, Any, Any]:
        trial = request.node.stash.get(TRIAL, None) if fixturedef.argname == "output" else None
        if trial is None or trial.runner.suite.system:
            return (yield)
        usages: list[Usage] = []
        token, started = reported.set(usages), time.perf_counter()
        try:
            output = yield
        except (Exception, SystemExit, pytest.fail.Exception) as error:
            trial.execution = Execution(error=described(error))
            raise
        finally:
            reported.reset(token)
        latency_ms = round((time.perf_counter() - started) * 1000, 3)
        trial.execution = trial.runner.executed(plain(output), None, latency_ms, usages)
        return output

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        if (trial := pyfuncitem.stash.get(TRIAL, None)) is None:
            return None
        if trial.execution and trial.execution.error is not None:
            return True
        # pytest-asyncio has wrapped its tests by now; anyio runs its own.
        if (
            inspect.iscoroutinefunction(pyfuncitem.obj)
            and "anyio_backend" not in pyfuncitem.funcargs
        ):
            resolved(pyfuncitem.obj(**arguments_of(pyfuncitem)))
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
        except pytest.exit.Exception:
            raise
        except (Exception, SystemExit, pytest.fail.Exception) as error:
            had_output = not trial.execution or trial.execution.error is None
            raised = error if had_output else None
        latency_ms = round((time.perf_counter() - started) * 1000, 3)
        answered_for = self._judge_body(trial, raised, latency_ms)
        try:
            self._call_system(item, trial)
            result = self._finish(trial)
        except (NotCalled, OloproofError) as reason:
            raise self._halted(reason) from None
        item.stash[_NEWS] = news = self._news(trial, result)
        if raised is not None and not answered_for:
            raise raised
        gated = trial.runner.suite.name in self._agenda.covered
        if not gated and news["oloproof_outcome"] in ("missed", "errored"):
            pytest.fail(self._workshop.secrets.hidden(self._faults(trial, result)), pytrace=False)
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if news := item.stash.get(_NEWS, None):
            del item.stash[_NEWS]
            vars(report).update(news)
        elif report.skipped and (trial := item.stash.get(TRIAL, None)):
            by_user = not call.excinfo or not isinstance(call.excinfo.value, _Unneeded)
            if by_user:
                suite, secrets = trial.runner.suite.name, self._workshop.secrets
                vars(report)["oloproof"] = messages.skip_message(suite, trial.case.id, secrets)
        return report

    def _before_call(self, request: pytest.FixtureRequest, trial: Trial) -> None:
        if self._settings.dry:
            raise _Unneeded("oloproof: no system is called in this mode")
        for name in trial.runner.surroundings.first:  # a mock may come later among the arguments
            request.getfixturevalue(name)
        self._call_system(request.node, trial)

    def _call_system(self, item: pytest.Item, trial: Trial) -> None:
        if trial.execution is None:
            trial.runner.look_ahead(trial, lambda: self._upcoming(item, trial))
            try:
                trial.runner.execution(trial)
            except pytest.fail.Exception as timeout:  # pytest-timeout has ended the wait
                trial.execution = Execution(error=str(timeout))

    def _upcoming(self, item: pytest.Item, trial: Trial) -> Iterator[Trial]:
        """The trials that are sure to follow in this process, under the same wider fixtures."""
        items, early_stop = item.session.items, self._agenda.early_stop
        if self._settings.worker:
            positions: Iterator[int] = queued_on_worker(item.config)
        else:
            self._positions = self._positions or {each: at for at, each in enumerate(items)}
            positions = iter(range(self._positions[item] + 1, len(items)))

        def follows(other: pytest.Item) -> bool:
            theirs = other.stash.get(TRIAL, None)
            if theirs is None or theirs.runner is not trial.runner:
                return False
            return not early_stop or early_stop.is_due(trial.runner.suite.name, theirs.case.id)

        marks = {mark.name for mark in item.iter_markers()}
        for other in takewhile(follows, map(items.__getitem__, positions)):
            if not any(
                m.name in _MAY_BE_SKIPPED and m.name not in marks for m in other.own_markers
            ):
                yield other.stash[TRIAL]

    def _is_needed(self, trial: Trial) -> bool:
        early_stop = self._agenda.early_stop
        return early_stop is None or early_stop.admits(trial.runner.suite.name, trial.case.id)

    def _halted(self, reason: Exception) -> _Unneeded:
        if isinstance(reason, OloproofError):
            self._workshop.fail(reason)
        self._workshop.failure = self._workshop.failure or str(reason)
        return _Unneeded(f"oloproof: {reason}")

    def _judge_body(self, trial: Trial, raised: BaseException | None, latency_ms: float) -> bool:
        """Returns whether a rule answers for what the body raised."""
        suite = trial.runner.suite
        name = next(
            (n for n, each in suite.evaluators.items() if type(each) is BodyEvaluator), None
        )
        if name is None or (trial.execution and trial.execution.error is not None):
            return False
        error = None
        if raised is None:
            trial.judgments[name] = PASSED
        elif _is_miss(raised):
            trial.judgments[name] = Judgment(False, str(raised)[:2000] or type(raised).__name__)
        else:
            error = described(raised)
            trial.judgments[name] = Judgment.missing(error)
        if trial.execution is None and suite.system is None:
            trial.execution = Execution(error=error, latency_ms=latency_ms)
        return trial.case.id in self._agenda.covered.get(suite.name, {}).get(name, ())

    def _finish(self, trial: Trial) -> Result:
        runner = trial.runner
        execution = runner.execution(trial)
        for name, evaluator in runner.suite.evaluators.items():
            if name in trial.judgments:
                continue
            if is_run_by_pytest(evaluator):  # and it never got that far
                on_error = evaluator.on_execution_error if execution.error else "missing"
                trial.judgments[name] = without_output(on_error, evaluator.score_range)
            else:
                runner.judgment(trial, evaluator)
        result = trial.harvest()
        if self._agenda.early_stop:
            self._agenda.early_stop.heard(runner.suite.name, result)
        return result

    def _news(self, trial: Trial, result: Result) -> dict[str, str]:
        return {
            "oloproof": messages.result_message(
                trial.runner.suite.name, result, self._workshop.secrets
            ),
            "oloproof_outcome": self._rated(trial, result).outcome,
        }

    def _rated(self, trial: Trial, result: Result) -> Result:
        name = trial.runner.suite.name
        if (name, trial.case.id) not in self._rated_cases:
            return result
        plan, case = self._agenda.plans[name], plain_case(trial.case)
        return as_rated(plan, result, ratings_of(plan, case, result, self._agenda.ratings))

    def _faults(self, trial: Trial, result: Result) -> str:
        judgments = self._rated(trial, result).judgments.items()
        faults = (
            f"{name}: {each.explanation or 'failed'}"
            for name, each in judgments
            if each.passed is False or each.status == "missing"
        )
        return result.execution.error or "\n".join(faults)


def _is_miss(error: BaseException) -> bool:
    if isinstance(error, pytest.fail.Exception):
        return not re.match(r"Timeout \(?>", str(error))  # pytest-timeout's: no answer came
    return isinstance(error, AssertionError)
