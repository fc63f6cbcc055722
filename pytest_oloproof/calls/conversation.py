"""Calls that depend on the calls before them: the turns of a group, and a simulated user's."""

from collections.abc import Callable, Sequence
from typing import Any

from pytest_oloproof.calls.call import Call, CallKey, CallOptions
from pytest_oloproof.errors import RunStopped
from pytest_oloproof.model.run import Execution

History = list[dict[str, Any]]  # the turns so far, each as {input, output}


class Turn(Call):
    """A call that is given its group's earlier turns. It is not made if one of them failed."""

    __slots__ = ("_earlier",)

    def __init__(
        self,
        options: CallOptions,
        key: CallKey,
        answer: Callable[[Any, History], Any],
        message: Any,
        earlier: Sequence["Turn"],
    ) -> None:
        """The `earlier` turns must have ended by the time that this one runs."""
        super().__init__(options, key, lambda given: answer(given, self._history()), message)
        self._earlier = earlier

    def _history(self) -> History:
        return [{"input": each.argument, "output": each.result().output} for each in self._earlier]

    def _make(self) -> None:
        if failed := next((each for each in self._earlier if each.result().error), None):
            self.is_outage = failed.is_outage
            self._conclude(Execution(error=f"The earlier turn {failed.key[0]} has no answer"))
        else:
            super()._make()


class SimulatedConversation(Call):
    """A user and a system that take turns. Each turn is a call, with its own limits and retries."""

    __slots__ = ("_answers", "_ask_system", "_ask_user", "_max_turns", "_turn")

    def __init__(
        self,
        options: CallOptions,
        key: CallKey,
        scenario: Any,
        ask_user: Callable[[History], Call],
        ask_system: Callable[[Any, History], Call],
        max_turns: int,
    ) -> None:
        super().__init__(options, key, lambda _: None, scenario)
        self._ask_user, self._ask_system, self._max_turns = ask_user, ask_system, max_turns
        self._turn: Call | None = None
        self._answers: list[Execution] = []

    @property
    def is_overdue(self) -> bool:
        return self._turn is not None and self._turn.is_overdue

    def time_out(self) -> None:
        if turn := self._turn:
            turn.time_out()
            self._conclude(self._total(error=turn.result().error))

    def _make(self) -> None:
        history: History = []
        while len(history) < self._max_turns:
            said = self._take(self._ask_user(history))
            if said.error is not None or (said.output is None and not history):
                problem = said.error or "it returned None at once"
                return self._conclude(self._total(error=f"The simulated user failed: {problem}"))
            if said.output is None:
                break
            self._answers.append(answer := self._take(self._ask_system(said.output, history)))
            if answer.error is not None:
                return self._conclude(self._total(error=f"Turn {len(history) + 1}: {answer.error}"))
            history = [*history, {"input": said.output, "output": answer.output}]
        return self._conclude(self._total(output=history))

    def _take(self, turn: Call) -> Execution:
        if self.execution is not None:  # it timed out, and its thread has come back after all
            raise RunStopped("The conversation has ended.")
        self._turn = turn
        turn.run()
        self.exception, self.is_outage = turn.exception, turn.is_outage
        return turn.result()

    def _total(self, output: History | None = None, error: str | None = None) -> Execution:
        """The system's turns as one execution. What the user's turns took is not the system's."""

        def total(measure: str) -> Any:
            values = [getattr(each, measure) for each in self._answers]
            return sum(values) if values and None not in values else None

        return Execution(
            output=output,
            error=error,
            latency_ms=total("latency_ms"),
            input_tokens=total("input_tokens"),
            output_tokens=total("output_tokens"),
            cost_usd=total("cost_usd"),
            trace=tuple(request for each in self._answers for request in each.trace),
            hid_outage=error is None and any(each.hid_outage for each in self._answers),
        )
