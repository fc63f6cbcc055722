"""Criteria that pytest runs for us: an `@evaluator` function, or the body of a test."""

from typing import Any, ClassVar

from pydantic import Field, field_validator

from pytest_oloproof.evaluators.base import Evaluator


class FunctionEvaluator(Evaluator):
    """Stands for an `@evaluator` function, which pytest calls as a fixture."""

    type: ClassVar[str] = "function"

    source: str
    function: Any = Field(default=None, exclude=True)
    fixtures: tuple[Any, ...] = Field(default=(), exclude=True)  # the functions that it requests
    range: tuple[float, float] | None = None

    @field_validator("range")
    @classmethod
    def _rises(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends and not ends[0] < ends[1]:
            raise ValueError("must run from low to high")
        return ends

    @property
    def score_range(self) -> tuple[float, float] | None:  # type: ignore[override]
        return self.range

    def helpers(self, system: object = None) -> dict[str, str]:
        from pytest_oloproof.evaluators.helpers import helper_digests

        return helper_digests(self.function, fixtures=self.fixtures, system=system)


class BodyEvaluator(Evaluator):
    """Stands for a test's body, which passes a case by not raising."""

    type: ClassVar[str] = "test_body"
    is_test_body: ClassVar[bool] = True
    uses_ground_truth: ClassVar[bool] = False

    source: str = ""  # left empty where the test is itself the case, which then holds it
    function: Any = Field(default=None, exclude=True)
    takes_output: bool = Field(default=False, exclude=True)  # False: it calls the system itself

    def helpers(self, system: object = None) -> dict[str, str]:
        from pytest_oloproof.evaluators.helpers import assertion_digests, helper_digests

        if self.function is None:
            return {}
        if self.takes_output:
            return helper_digests(self.function, system=system)
        return assertion_digests(self.function)


def is_run_by_pytest(evaluator: Evaluator) -> bool:
    return type(evaluator) in (FunctionEvaluator, BodyEvaluator)
