"""Evaluators that compare an output with a value or a pattern."""

import re
from functools import cached_property
from typing import Any, ClassVar, Literal

from pydantic import field_validator

from pytest_oloproof.datasets.cell import Cell
from pytest_oloproof.evaluators.base import Answer, Evaluator
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import LabelFormat
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.values import ABSENT, as_text, excerpt, plain

_NULL = Judgment(False, "the output's field is null")


class ExactMatch(Evaluator):
    """Passes an output that equals the expected value."""

    type: ClassVar[str] = "exact_match"
    needs_expected: ClassVar[bool] = True
    can_judge_again: ClassVar[bool] = True

    strip: bool = True
    casefold: bool = False

    def judge(self, case: Case, value: Any) -> Answer:
        expected = self.expected(case)
        if self._equal(value, expected):
            return True
        return Judgment(False, f"expected {excerpt(expected)}, got {excerpt(value)}")

    def _equal(self, got: Any, wanted: Any) -> bool:
        if isinstance(got, str) and isinstance(wanted, str):
            normalize = self.label_format().normalize
            return got == wanted or normalize(got) == normalize(wanted)
        if isinstance(wanted, Cell):
            return wanted.matches(got)
        if isinstance(wanted, dict) and isinstance(got, dict):
            wanted = {str(key): item for key, item in wanted.items()}
            return got.keys() == wanted.keys() and all(self._equal(got[k], wanted[k]) for k in got)
        if isinstance(wanted, list | tuple) and isinstance(got, list):
            return len(got) == len(wanted) and all(map(self._equal, got, wanted))
        wanted = plain(wanted)
        if isinstance(got, Cell) and not isinstance(wanted, str):
            return got.matches(wanted)
        return isinstance(got, bool) == isinstance(wanted, bool) and bool(got == wanted)

    def label_format(self) -> LabelFormat:
        return LabelFormat(self.strip, self.casefold)


class Contains(Evaluator):
    """Passes an output that holds the expected text, or each of a list of texts."""

    type: ClassVar[str] = "contains"
    needs_expected: ClassVar[bool] = True
    can_judge_again: ClassVar[bool] = True

    casefold: bool = False

    def expected(self, case: Case) -> Any:
        expected = super().expected(case)
        # Empty text is in every output, so it would pass them all.
        parts = expected if isinstance(expected, list) else [expected]
        blank = any(part is None or not as_text(part).strip() for part in parts)
        return ABSENT if blank or not parts else expected

    def judge(self, case: Case, value: Any) -> Answer:
        if value is None:
            return _NULL
        expected, fold = self.expected(case), str.casefold if self.casefold else str
        text = fold(as_text(value))
        for part in expected if isinstance(expected, list) else [expected]:
            if fold(as_text(part)) not in text:
                return Judgment(False, f"{excerpt(part)} is not in {excerpt(value)}")
        return True


class Regex(Evaluator):
    """Passes an output that matches a pattern, or one that does not."""

    type: ClassVar[str] = "regex"
    uses_ground_truth: ClassVar[bool] = False
    can_judge_again: ClassVar[bool] = True

    pattern: str
    pass_if: Literal["match", "no_match"] = "match"

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @cached_property
    def _compiled(self) -> re.Pattern[str]:
        return re.compile(self.pattern)

    def judge(self, case: Case, value: Any) -> Answer:
        if value is None:
            return _NULL
        found = self._compiled.search(as_text(value))
        if bool(found) == (self.pass_if == "match"):
            return True
        if found:
            return Judgment(False, f"{excerpt(found[0])} matches the forbidden pattern")
        return Judgment(False, f"{excerpt(value)} does not match the pattern")
