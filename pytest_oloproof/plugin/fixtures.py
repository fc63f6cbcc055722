"""Evaluators as fixtures, and the `output` fixture that they rest on."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import pytest

from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.evaluators.code import FunctionEvaluator
from pytest_oloproof.evaluators.judging import guarded
from pytest_oloproof.evaluators.source import source_digest
from pytest_oloproof.evaluators.usage import CallUsage
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.run import Execution
from pytest_oloproof.model.trace import Trace
from pytest_oloproof.model.values import plain
from pytest_oloproof.plugin.call_fixtures import EVALUATOR_ATTRIBUTE
from pytest_oloproof.running.runner import CaseRun

CASE_RUN = pytest.StashKey[CaseRun]()
# "It never called the refund tool" is true of any trace that is empty.
NO_TRACE = Judgment.missing("no model request was seen")
CALL_SYSTEM = pytest.StashKey[Callable[[pytest.FixtureRequest], None]]()


class NoOutput(Exception):
    """The system gave none, so the fixtures and the body that need it cannot run."""


def evaluator(
    judge: Evaluator | Callable[..., Any] | None = None,
    /,
    *,
    range: tuple[float, float] | None = None,
    on_execution_error: Literal["missing", "fail"] = "missing",
    model_judge: bool | None = None,
) -> Any:
    """Make a fixture whose name is a criterion and whose value is its Judgment.

    Give an Evaluator, or decorate a function. The function may request any fixtures, and returns
    a bool, a Judgment or, with `range`, a score.
    """
    if judge is None:
        return partial(
            evaluator, range=range, on_execution_error=on_execution_error, model_judge=model_judge
        )
    if isinstance(judge, Evaluator):
        fixture, declared = _fixture_of_evaluator(), judge
        if model_judge is not None:
            declared = judge.model_copy(update={"model_judge": model_judge})
    else:
        fixture = _fixture_of_function(judge, range)
        declared = FunctionEvaluator(
            source=source_digest(judge),
            function=judge,
            range=range,
            on_execution_error=on_execution_error,
            model_judge=model_judge,
        )
    setattr(fixture, EVALUATOR_ATTRIBUTE, declared)
    return pytest.fixture(fixture)


def case_run_of(request: pytest.FixtureRequest) -> CaseRun:
    run: CaseRun | None = request.node.stash.get(CASE_RUN, None)
    if run is None:
        problem = f"the fixture `{request.fixturename}` needs @pytest.mark.oloproof on the test"
        pytest.fail(problem, pytrace=False)
    return run


def system_trace(request: pytest.FixtureRequest) -> Trace:
    run = case_run_of(request)
    trace = run.execution.trace if run.execution else ()
    run.lacks_trace = not any(each.is_chat for each in trace)
    return trace


def system_usage(request: pytest.FixtureRequest) -> CallUsage:
    return CallUsage(case_run_of(request).execution or Execution())


def own_copy(case: Case) -> Case:
    """So that what one item does to its case reaches neither the next replicate nor the store."""
    try:
        return copy.deepcopy(case)
    except TypeError:  # it holds something like a lock
        return case


def system_output(request: pytest.FixtureRequest) -> Any:
    run = case_run_of(request)
    if run.runner.suite.system is None:
        pytest.fail("give the marker a `system=`, or define an `output` fixture", pytrace=False)
    request.config.stash[CALL_SYSTEM](request)
    execution = run.runner.execution(run)
    if execution.error is not None:
        raise NoOutput
    return plain(execution.output)  # a copy, which the test may change


def _fixture_of_evaluator() -> Callable[..., Judgment]:
    def judgment(request: pytest.FixtureRequest, output: Any) -> Judgment:
        """An evaluator: its value is its Judgment of this case."""
        run = _declaring(request)
        if run.execution is None:  # from an `output` fixture of wider scope
            run.runner.observe(run, output)
        return run.runner.judgment(run, run.runner.suite.evaluators[request.fixturename or ""])

    return judgment


def _fixture_of_function(
    function: Callable[..., Any], score_range: tuple[float, float] | None
) -> Callable[..., Judgment]:
    parameters = inspect.signature(function).parameters
    wanted = [name for name, each in parameters.items() if each.default is each.empty]
    is_method = wanted[:1] == ["self"]

    def judgment(*instance: Any, **fixtures: Any) -> Judgment:
        request = fixtures["request"] if "request" in wanted else fixtures.pop("request")
        run = _declaring(request)
        if "output" in fixtures and run.runner.suite.system:
            fixtures["output"] = plain(run.runner.execution(run).output)  # each has its own
        name = request.fixturename
        with run.runner.judging(run, name):
            try:
                found = guarded(lambda: function(*instance, **fixtures), score_range)
            except pytest.fail.Exception as error:
                found = Judgment.missing(f"the evaluator raised Failed: {error}")
            run.judgments[name] = NO_TRACE if run.lacks_trace and "trace" in fixtures else found
        return run.judgments[name]

    names = dict.fromkeys([*wanted[:is_method], "request", *wanted])
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    judgment.__signature__ = inspect.Signature([inspect.Parameter(n, kind) for n in names])  # type: ignore[attr-defined]
    judgment.__name__, judgment.__doc__ = function.__name__, function.__doc__
    return judgment


def _declaring(request: pytest.FixtureRequest) -> CaseRun:
    run = case_run_of(request)
    if request.fixturename not in run.runner.suite.evaluators:
        problem = f"name the evaluator `{request.fixturename}` among the test's arguments"
        pytest.fail(f"{problem}, so that it is in the plan", pytrace=False)
    return run
