"""What an evaluator says of one output."""

from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

Status = Literal["observed", "missing", "excluded", "pending"]
Fault = Literal[
    "ground_truth",  # the expected value cannot be used
    "score_range",  # the score is outside the declared range
    "no_field",  # the output has nothing at `field`
    "json_text",  # the output is JSON in a string, which `parse: json` would read
    "answer_list",  # `expected` looks like a list of accepted answers, as `any_of` takes
    "no_trace",  # no model request was seen
]

_STATUSES = get_args(Status)


@dataclass(frozen=True, slots=True)
class Judgment:
    """A pass or a miss, a score, or both, with the reason. Only `observed` ones carry a value."""

    passed: bool | None = None
    explanation: str = ""
    score: float | None = None
    status: Status = "observed"
    details: Any = None  # JSON data for reviewers, dropped from the store when it expires
    fault: Fault | None = None  # what may be wrong with the suite, and not with the system

    def __post_init__(self) -> None:
        if self.status not in _STATUSES:
            raise ValueError(f"`status` must be one of {', '.join(_STATUSES)}, not {self.status!r}")

    @classmethod
    def needs_review(cls, explanation: str = "", details: Any = None) -> Self:
        """A person has to decide."""
        return cls(explanation=explanation, status="pending", details=details)

    @classmethod
    def missing(cls, explanation: str) -> Self:
        """No evidence either way."""
        return cls(explanation=explanation, status="missing")

    @property
    def value(self) -> float | None:
        if self.score is not None:
            return self.score
        return None if self.passed is None else float(self.passed)

    def __bool__(self) -> bool:
        """So that `assert exact_label` holds only for a pass, or a bare score that is not zero."""
        return bool(self.score if self.passed is None else self.passed)


PASSED = Judgment(passed=True)
