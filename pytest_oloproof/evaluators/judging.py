"""The rules that hold for every evaluator: what counts as failed, missing or excluded."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pytest_oloproof.calls.failures import format_error
from pytest_oloproof.calls.loop import run_sync
from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.judgment import PASSED, Judgment
from pytest_oloproof.model.run import Execution
from pytest_oloproof.model.values import excerpt, plain

ScoreRange = tuple[float, float] | None

_FAILED = Judgment(False)
_EXCLUDED = Judgment(explanation="the case has no expected value", status="excluded")
_NO_OUTPUT = "the system gave no output"


def judge(evaluator: Evaluator, case: Case, execution: Execution) -> Judgment:
    """The evaluator's judgment, which is missing if the evaluator raises."""
    try:
        return ask(evaluator, case, execution)
    except (Exception, SystemExit) as error:
        return _raised(error)


def ask(
    evaluator: Evaluator, case: Case, execution: Execution, timeout_s: float | None = None
) -> Judgment:
    """Like `judge`, but the evaluator's errors get through, so that a paid call can be retried."""
    if isinstance(value := _read(evaluator, case, execution), Judgment):
        return value
    judgments = []
    for each in evaluator.split_case(case):
        asking = partial(evaluator.judge, each, value)
        judgments.append(_answer(asking, evaluator.score_range, timeout_s))
        if judgments[-1].passed and evaluator.score_range is None:
            return judgments[-1]
    return max(judgments, key=_promise)


def _promise(judgment: Judgment) -> tuple[bool, float]:
    """An accepted answer that could not be judged might have matched, so it outranks a miss."""
    return judgment.value is None, judgment.value or 0


def judgment_without_asking(
    evaluator: Evaluator, case: Case, execution: Execution
) -> Judgment | None:
    """The judgment, where there is nothing to ask the evaluator."""
    try:
        value = _read(evaluator, case, execution)
    except Exception as error:
        return _raised(error)
    return value if isinstance(value, Judgment) else None


def _read(evaluator: Evaluator, case: Case, execution: Execution) -> Any:
    """The value to judge, or the Judgment where there is none."""
    if evaluator.on_missing_expected == "exclude" and evaluator.lacks_expected(case):
        return _EXCLUDED
    if execution.error is not None:
        return without_output(evaluator.on_execution_error, evaluator.score_range)
    if isinstance(value := evaluator.read_value(execution), Judgment):
        return validate_judgment(value, evaluator.score_range)
    return value


def without_output(on_execution_error: str, score_range: ScoreRange) -> Judgment:
    if on_execution_error == "fail":
        return validate_judgment(Judgment(False, _NO_OUTPUT), score_range)
    return Judgment.missing(_NO_OUTPUT)


def guarded(function: Callable[[], Any], score_range: ScoreRange) -> Judgment:
    """The judgment of an evaluator function: a miss if it fails an `assert`, missing on errors."""
    try:
        return _answer(function, score_range)
    except (Exception, SystemExit) as error:
        return _raised(error)


def _answer(
    function: Callable[[], Any], score_range: ScoreRange, timeout_s: float | None = None
) -> Judgment:
    try:
        answer = run_sync(function(), timeout_s)
    except AssertionError as error:
        answer = Judgment(False, str(error) or "an `assert` failed")
    return validate_judgment(answer, score_range)


def _raised(error: BaseException) -> Judgment:
    return Judgment.missing(f"the evaluator raised {format_error(error)}")


def validate_judgment(answer: Any, score_range: ScoreRange) -> Judgment:
    """An evaluator's answer as a judgment. One that is not what it declared is no evidence."""
    if not isinstance(answer, Judgment):
        answer = _plain_number(answer)
        if isinstance(answer, bool) and score_range is None:
            return PASSED if answer else _FAILED
        if not isinstance(answer, int | float):
            return Judgment.missing(f"the evaluator returned {excerpt(answer)}")
        answer = Judgment(score=answer)
    return _fit_to_range(answer, score_range)


def _fit_to_range(answer: Judgment, score_range: ScoreRange) -> Judgment:
    passed, score = plain(answer.passed), _plain_number(answer.score)
    answer = replace(answer, explanation=str(answer.explanation), details=plain(answer.details))
    if answer.status != "observed":
        return replace(answer, passed=None, score=None)
    if score_range is None:
        if isinstance(passed, bool):
            return replace(answer, passed=passed, score=None)
        hint = "; a score needs `range=`" if score is not None else ""
        return Judgment.missing(f"the evaluator answered neither true nor false{hint}")
    least, most = score_range
    if answer.score is None and isinstance(passed, bool):
        score = most if passed else least
    if not isinstance(score, int | float):
        return Judgment.missing(f"the score {excerpt(answer.score)} is not a number")
    if math.isinf(score) or not least <= score <= most:
        problem = f"the score {score} is outside [{least:g}, {most:g}]"
        return Judgment(explanation=problem, status="missing", fault="score_range")
    return replace(answer, passed=None, score=float(score))


def _plain_number(value: Any) -> Any:
    """numpy has bools and numbers of its own. `plain` alone would turn an infinity into None."""
    if (number := plain(value)) is None and value in (math.inf, -math.inf):
        return float(value)
    return number
