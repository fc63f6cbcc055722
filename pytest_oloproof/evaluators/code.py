"""Criteria that pytest runs for us: an `@evaluator` function, or the body of a test."""

from typing import ClassVar

from pydantic import Field, field_validator

from pytest_oloproof.evaluators.base import Evaluator


class FunctionEvaluator(Evaluator):
    """Stands for an `@evaluator` function, which pytest calls as a fixture."""

    type: ClassVar[str] = "function"

    source: str
    helper_digests: dict[str, str] = Field(default={}, exclude=True)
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

    def helpers(self) -> dict[str, str]:
        return self.helper_digests


class BodyEvaluator(Evaluator):
    """Stands for a test's body, which passes a case by not raising."""

    type: ClassVar[str] = "test_body"
    is_test_body: ClassVar[bool] = True
    uses_ground_truth: ClassVar[bool] = False

    source: str = ""  # left empty where the test is itself the case, which then holds it


def is_run_by_pytest(evaluator: Evaluator) -> bool:
    return type(evaluator) in (FunctionEvaluator, BodyEvaluator)
