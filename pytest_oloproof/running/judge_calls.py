"""The calls of a suite's paid evaluators, and of any judge on its calibration examples."""

import threading
from collections.abc import Callable, Mapping
from functools import partial

from pytest_oloproof.calls.call import Call, CallKey, CallOptions
from pytest_oloproof.calls.scheduler import Scheduler
from pytest_oloproof.datasets.calibration import CalibrationExample
from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.evaluators.judging import ask, judgment_without_asking
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import CalibrationVerdict
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.run import Execution
from pytest_oloproof.model.values import digest, plain


class JudgeCalls:
    """Judges run on threads of their own, as soon as there is an output to judge."""

    def __init__(
        self,
        evaluators: Mapping[str, Evaluator],
        scheduler: Scheduler,
        options_of: Callable[[Evaluator], CallOptions],
    ) -> None:
        self.lock = threading.Lock()  # outputs arrive on several threads
        self._evaluators, self._scheduler = evaluators, scheduler
        self._options = {name: options_of(each) for name, each in evaluators.items()}
        self._calibrating: dict[str, list[tuple[CalibrationExample, Call]]] = {}

    def start(self, case: Case, replicate: int, execution: Execution) -> dict[str, Call]:
        return {
            name: self._submit(name, (case.id, replicate, name), case, execution)
            for name, each in self._evaluators.items()
            if each.paid and judgment_without_asking(each, case, execution) is None
        }

    def start_calibration(self, examples: Mapping[str, list[CalibrationExample]]) -> None:
        for name, labelled in examples.items():
            keys = ((f"calibration/{example.case.id}", 0, name) for example in labelled)
            self._calibrating[name] = [
                (example, self._submit(name, key, example.case, Execution(example.output)))
                for key, example in zip(keys, labelled, strict=True)
            ]

    def calibration(self, criterion: str) -> tuple[CalibrationVerdict, ...]:
        """Waits for the verdicts. Raises RunStopped if the run was halted first."""
        return tuple(
            CalibrationVerdict(
                example=digest(plain(example.case.input), plain(example.output)),
                group=digest(plain(example.case.input)),
                good=example.good,
                judge_passed=judgment_of(call).passed,
            )
            for example, call in self._calibrating.get(criterion, ())
        )

    def _submit(self, name: str, key: CallKey, case: Case, execution: Execution) -> Call:
        options = self._options[name]
        work = partial(ask, self._evaluators[name], case, timeout_s=options.timeout_s)
        call = Call(options, key, work, execution)
        self._scheduler.submit(call)
        return call


def judgment_of(call: Call) -> Judgment:
    answer = call.result()
    return Judgment.missing(answer.error) if answer.error else answer.output
