"""Where an evaluator finds the ground truth in a case, and so where a new one is written."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Self

from pytest_oloproof.errors import ConfigError
from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.evaluators.registry import BUILT_IN, built_in
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.values import ABSENT, excerpt, pick, plain

_WITHOUT_TRUTH = ("regex", "json_schema", "test_body")


@dataclass(frozen=True)
class Truth:
    definition: Mapping[str, Any]  # the evaluator's

    @classmethod
    def of(cls, definition: Mapping[str, Any]) -> Self | None:
        return None if definition.get("type") in _WITHOUT_TRUTH else cls(definition)

    def of_case(self, case: Case) -> Any:
        return self._evaluator.expected(case)

    def offered_by(self, output: Any) -> Any:
        value = pick(output, field := self._evaluator.field)
        if value is ABSENT or value is None:
            raise ConfigError(f"the output has no `{field or 'value'}`: {excerpt(output)}")
        return value

    def written(self, case: Case, value: Any, others: Iterable[Case]) -> Any:
        """The case's expected value, with this truth. A case with none takes the others' shape."""
        shaped = next((each for each in chain([case], others) if each.expected is not None), case)
        path = self._evaluator.expected_path(shaped)
        if value is None and case.expected is None:
            return None
        return _with(plain(case.expected), path.split(".") if path else [], value)

    @cached_property
    def _evaluator(self) -> Evaluator:
        """Good only for its paths: a stored definition lacks what it would take to judge."""
        kind = self.definition.get("type")
        paths = {k: v for k, v in self.definition.items() if k in ("field", "expected_field")}
        return (built_in(kind) if kind in BUILT_IN else Evaluator).model_construct(**paths)


def _with(whole: Any, steps: list[str], value: Any) -> Any:
    if not steps:
        return value
    if isinstance(whole, dict) and (dotted := ".".join(steps)) in whole:  # as `pick` reads it
        return {**whole, dotted: value}
    step, *rest = steps
    if isinstance(whole, list) and step.isdecimal() and (at := int(step)) < len(whole):
        return [*whole[:at], _with(whole[at], rest, value), *whole[at + 1 :]]
    fields = whole if isinstance(whole, dict) else {}
    return {**fields, step: _with(fields.get(step), rest, value)}
