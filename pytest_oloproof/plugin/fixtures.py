"""Evaluators as fixtures, and the `output` fixture that they rest on."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, Literal

import pytest

from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.evaluators.code import FunctionEvaluator
from pytest_oloproof.evaluators.judging import guarded
from pytest_oloproof.evaluators.source import source_digest
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.values import plain
from pytest_oloproof.running.trial import Trial

EVALUATOR_ATTRIBUTE = "oloproof_evaluator"
TRIAL = pytest.StashKey[Trial]()
CALL_SYSTEM = pytest.StashKey[Callable[[pytest.Item], None]]()


class NoOutput(Exception):
    """The system gave none, so the fixtures and the body that need it cannot run."""


def evaluator(
    judge: Evaluator | Callable[..., Any] | None = None,
    /,
    *,
    range: tuple[float, float] | None = None,
    on_execution_error: Literal["missing", "fail"] = "missing",
) -> Any:
    """Make a fixture whose name is a criterion and whose value is its Judgment.

    Give an Evaluator, or decorate a function. The function may request any fixtures, and returns
    a bool, a Judgment or, with `range`, a score.
    """
    if judge is None:
        return lambda judge: evaluator(judge, range=range, on_execution_error=on_execution_error)
    if isinstance(judge, Evaluator):
        fixture, declared = _fixture_of_evaluator(), judge
    else:
        fixture = _fixture_of_function(judge, range)
        declared = FunctionEvaluator(
            source=source_digest(judge), range=range, on_execution_error=on_execution_error
        )
    setattr(fixture, EVALUATOR_ATTRIBUTE, declared)
    return pytest.fixture(fixture)


def trial_of(request: pytest.FixtureRequest) -> Trial:
    trial: Trial | None = request.node.stash.get(TRIAL, None)
    if trial is None:
        problem = f"the fixture `{request.fixturename}` needs @pytest.mark.oloproof on the test"
        pytest.fail(problem, pytrace=False)
    return trial


def own_copy(case: Case) -> Case:
    """So that what one item does to its case reaches neither the next replicate nor the store."""
    try:
        return copy.deepcopy(case)
    except TypeError:  # it holds something like a lock
        return case


def system_output(request: pytest.FixtureRequest) -> Any:
    trial = trial_of(request)
    if trial.runner.suite.system is None:
        pytest.fail("give the marker a `system=`, or define an `output` fixture", pytrace=False)
    for name in trial.runner.surroundings.first:  # a mock may come later among the arguments
        request.getfixturevalue(name)
    request.config.stash[CALL_SYSTEM](request.node)
    execution = trial.runner.execution(trial)
    if execution.error is not None:
        raise NoOutput
    return plain(execution.output)  # a copy, which the test may change


def _fixture_of_evaluator() -> Callable[..., Judgment]:
    def judgment(request: pytest.FixtureRequest, output: Any) -> Judgment:
        """An evaluator: its value is its Judgment of this case."""
        trial = _declaring(request)
        if trial.execution is None:  # from an `output` fixture of wider scope
            trial.runner.observe(trial, output)
        return trial.runner.judgment(
            trial, trial.runner.suite.evaluators[request.fixturename or ""]
        )

    return judgment


def _fixture_of_function(
    function: Callable[..., Any], score_range: tuple[float, float] | None
) -> Callable[..., Judgment]:
    parameters = inspect.signature(function).parameters
    wanted = [name for name, each in parameters.items() if each.default is each.empty]
    is_method = wanted[:1] == ["self"]

    def judgment(*instance: Any, **fixtures: Any) -> Judgment:
        request = fixtures["request"] if "request" in wanted else fixtures.pop("request")
        trial = _declaring(request)
        if "output" in fixtures and trial.runner.suite.system:
            fixtures["output"] = plain(trial.runner.execution(trial).output)  # each has its own
        try:
            found = guarded(lambda: function(*instance, **fixtures), score_range)
        except pytest.fail.Exception as error:
            found = Judgment.missing(f"the evaluator raised Failed: {error}")
        trial.judgments[request.fixturename] = found
        return found

    names = dict.fromkeys([*wanted[:is_method], "request", *wanted])
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    judgment.__signature__ = inspect.Signature([inspect.Parameter(n, kind) for n in names])  # type: ignore[attr-defined]
    judgment.__name__, judgment.__doc__ = function.__name__, function.__doc__
    return judgment


def _declaring(request: pytest.FixtureRequest) -> Trial:
    trial = trial_of(request)
    if request.fixturename not in trial.runner.suite.evaluators:
        problem = f"name the evaluator `{request.fixturename}` among the test's arguments"
        pytest.fail(f"{problem}, so that it is in the plan", pytrace=False)
    return trial
