"""What every evaluator has in common."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import PrivateAttr

from pytest_oloproof.evaluators.source import source_digest
from pytest_oloproof.files.strict import StrictModel
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.values import ABSENT, pick, plain

Answer = Judgment | bool | float | None


class Evaluator(StrictModel):
    """Subclass this, give the options as fields, and write `judge`."""

    type: ClassVar[str] = "custom"
    score_range: ClassVar[tuple[float, float] | None] = None  # None: pass or fail
    needs_expected: ClassVar[bool] = False
    paid: ClassVar[bool] = False  # cached, concurrent, and counted against the budget
    # Options that change how the work is done, but no judgment.
    incidental: ClassVar[frozenset[str]] = frozenset()

    criterion: str = ""
    field: str | None = None
    expected_field: str | None = None
    on_execution_error: Literal["missing", "fail"] = "missing"
    on_missing_expected: Literal["error", "exclude"] = "error"

    _folder: Path = PrivateAttr(default_factory=Path)

    def judge(self, case: Case, value: Any) -> Answer:
        """Judge `value`, which is the output's `field`. Raising makes the case missing."""
        raise NotImplementedError

    def prepare(self) -> None:
        """Load and check what the options name, before any call. Raise ConfigError if bad."""

    def close(self) -> None:
        """Release what judging opened."""

    def secrets(self) -> list[str]:
        """Values that must never be stored or printed."""
        return []

    def replay_hosts(self) -> list[str]:
        """Hosts whose replies to this evaluator are replayed, besides the suite's."""
        return []

    def default_criterion(self) -> str:
        return self.type

    def bound(self, criterion: str, folder: Path) -> Self:
        """A prepared copy whose relative paths start at `folder`."""
        copy = self.model_copy(update={"criterion": criterion})
        copy._folder = folder
        copy.prepare()
        return copy

    def definition(self) -> dict[str, Any]:
        """All that decides a judgment. Runs are comparable only while this stays the same."""
        options = self.model_dump(
            by_alias=True, exclude_defaults=True, exclude={"criterion", *self.incidental}
        )
        if "expected_field" in self.model_fields_set:  # null differs from leaving it out
            options["expected_field"] = self.expected_field
        if not self.__module__.startswith("pytest_oloproof."):
            options["source"] = source_digest(self.__class__)
        return {"type": self.type, **plain(options)}

    def expected_path(self, case: Case) -> str | None:
        if "expected_field" in self.model_fields_set:
            return self.expected_field
        return self.field if isinstance(case.expected, dict) else None

    def expected(self, case: Case) -> Any:
        """The value that the case expects, or ABSENT."""
        return ABSENT if case.expected is None else pick(case.expected, self.expected_path(case))

    def lacks_expected(self, case: Case) -> bool:
        return self.needs_expected and self.expected(case) is ABSENT
