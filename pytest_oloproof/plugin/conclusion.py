"""The end of a trial: its result, and whether its item passes."""

import re
from typing import NamedTuple

import pytest

from pytest_oloproof.calls.failures import format_error
from pytest_oloproof.config.plan import plain_case
from pytest_oloproof.credentials import Secrets
from pytest_oloproof.evaluators.code import BodyEvaluator, is_run_by_pytest
from pytest_oloproof.evaluators.judging import without_output
from pytest_oloproof.model.judgment import PASSED, Judgment
from pytest_oloproof.model.rating import as_rated, ratings_of
from pytest_oloproof.model.run import Execution, Result
from pytest_oloproof.plugin.agenda import Agenda
from pytest_oloproof.plugin.messages import result_message
from pytest_oloproof.running.trial import Trial

_MOST_CHARACTERS = 2000


class Conclusion(NamedTuple):
    news: dict[str, str]  # attributes for the item's report
    failure: str | None  # why the item fails, where no rule answers for its suite


class Concluder:
    def __init__(self, agenda: Agenda, secrets: Secrets) -> None:
        self._agenda, self._secrets = agenda, secrets
        self._rated = {(each.suite, each.case) for each in agenda.ratings.values()}

    def is_gated(self, trial: Trial) -> bool:
        return trial.runner.suite.name in self._agenda.covered

    def judge_body(self, trial: Trial, raised: BaseException | None, seconds: float) -> bool:
        """Returns whether a rule answers for what the body raised."""
        suite = trial.runner.suite
        bodies = (name for name, each in suite.evaluators.items() if type(each) is BodyEvaluator)
        if trial.has_failed or (name := next(bodies, None)) is None:
            return False
        error = None
        if raised is None:
            trial.judgments.setdefault(name, PASSED)  # unless a subtest has failed
        elif _is_miss(raised):
            trial.judgments[name] = Judgment(False, _said(raised))
        else:
            error = format_error(raised)
            trial.judgments[name] = Judgment.missing(error)
        if trial.execution is None and suite.system is None:
            trial.execution = Execution(error=error, latency_ms=round(seconds * 1000, 3))
        return trial.case.id in self._agenda.covered.get(suite.name, {}).get(name, ())

    def conclude(self, trial: Trial) -> Conclusion:
        suite, result = trial.runner.suite.name, _judged(trial)
        if self._agenda.early_stop:
            self._agenda.early_stop.heard(suite, result)
        message = result_message(suite, result, self._secrets)
        if (suite, trial.case.id) in self._rated:
            plan, ratings = self._agenda.plans[suite], self._agenda.ratings
            result = as_rated(
                plan, result, ratings_of(plan, plain_case(trial.case), result, ratings)
            )
        outcome = result.outcome
        fails = outcome in ("missed", "errored") and not self.is_gated(trial)
        failure = self._secrets.hidden(_faults(result)) if fails else None
        return Conclusion({"oloproof": message, "oloproof_outcome": outcome}, failure)


def _judged(trial: Trial) -> Result:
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
    return trial.harvest()


def _faults(result: Result) -> str:
    return result.execution.error or "\n".join(
        f"{name}: {judgment.explanation or 'failed'}"
        for name, judgment in result.judgments.items()
        if judgment.passed is False or judgment.status == "missing"
    )


def _said(miss: BaseException) -> str:
    text = str(miss) or type(miss).__name__
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"


def _is_miss(error: BaseException) -> bool:
    if isinstance(error, pytest.fail.Exception):
        return not re.match(r"Timeout \(?>", str(error))  # pytest-timeout's: no answer came
    return isinstance(error, AssertionError)
