"""What one call of the system used, for the evaluators that request `usage` or `trace`."""

from dataclasses import dataclass
from typing import TypeVar

from pytest_oloproof.errors import CallFailed
from pytest_oloproof.model.run import Execution
from pytest_oloproof.model.trace import Trace

T = TypeVar("T")

NO_REQUEST = "no model request was seen"


@dataclass(frozen=True, slots=True, repr=False)
class CallUsage:
    """A figure that was not measured raises, so that a limit on it is missing and never passed."""

    _execution: Execution

    @property
    def input_tokens(self) -> int:
        return _require(self._execution.input_tokens, "no tokens were reported")

    @property
    def output_tokens(self) -> int:
        return _require(self._execution.output_tokens, "no tokens were reported")

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost_usd(self) -> float:
        return _require(self._execution.cost_usd, "no cost was reported, and `pricing` gives none")

    @property
    def steps(self) -> int:
        """The chat requests that were answered. One that failed and was sent again counts once."""
        answered = sum(each.is_chat and not each.error for each in self._execution.trace)
        return _require(answered or None, NO_REQUEST)


def require_trace(execution: Execution) -> Trace:
    """An empty trace would pass any check for what an agent must not do, so it raises."""
    has_chat = any(request.is_chat for request in execution.trace)
    return _require(execution.trace if has_chat else None, NO_REQUEST)


def _require(figure: T | None, problem: str) -> T:
    if figure is None:
        raise CallFailed(problem)
    return figure
