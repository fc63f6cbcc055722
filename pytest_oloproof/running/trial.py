"""One replicate of one case, on its way to a result."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pytest_oloproof.calls.job import Job
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.run import Execution, Origin, Result

if TYPE_CHECKING:
    from pytest_oloproof.running.runner import Runner


@dataclass(slots=True, eq=False)
class Trial:
    runner: "Runner"
    case: Case
    replicate: int
    position: int | None = None  # among the trials that its runner has foreseen
    call: Job | None = None
    verdicts: dict[str, Job] | None = None  # the calls to its judges
    execution: Execution | None = None
    origin: Origin = "called"
    judgments: dict[str, Judgment] = field(default_factory=dict)
    cached_judgments: int = 0

    @property
    def has_failed(self) -> bool:
        """Whether the system was called, and gave no output."""
        return self.execution is not None and self.execution.error is not None

    def harvest(self) -> Result:
        """The result. The trial lets go of it, and starts afresh if its item is run again."""
        execution = self.execution or Execution()
        result = Result(
            self.case.id,
            self.replicate,
            execution,
            self.judgments,
            self.origin,
            self.cached_judgments,
        )
        self.position = self.call = self.verdicts = self.execution = None
        self.judgments, self.cached_judgments = {}, 0
        return result
