"""Where an evaluator finds the ground truth in a case, and so where a new one is written."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

from pytest_oloproof.errors import ConfigError
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import TruthLocation
from pytest_oloproof.model.values import ABSENT, excerpt, pick, plain


@dataclass(frozen=True)
class Truth:
    """Reads and writes the ground truth of one evaluator."""

    location: TruthLocation

    def of_case(self, case: Case) -> Any:
        return self.location.value_in(case.expected)

    def offered_by(self, output: Any) -> Any:
        value = pick(output, field := self.location.output_path)
        if value is ABSENT or value is None:
            raise ConfigError(f"the output has no `{field or 'value'}`: {excerpt(output)}")
        return value

    def written(self, case: Case, value: Any, others: Iterable[Case]) -> Any:
        """The case's expected value, with this truth. A case with none takes the others' shape."""
        shaped = next((each for each in chain([case], others) if each.expected is not None), case)
        path = self.location.path_in(shaped.expected)
        if value is None and case.expected is None:
            return None
        return _set_at(plain(case.expected), path.split(".") if path else [], value)


def _set_at(whole: Any, steps: list[str], value: Any) -> Any:
    if not steps:
        return value
    if isinstance(whole, dict) and (dotted := ".".join(steps)) in whole:  # as `pick` reads it
        return {**whole, dotted: value}
    step, *rest = steps
    if isinstance(whole, list) and step.isdecimal() and (at := int(step)) < len(whole):
        return [*whole[:at], _set_at(whole[at], rest, value), *whole[at + 1 :]]
    fields = whole if isinstance(whole, dict) else {}
    return {**fields, step: _set_at(fields.get(step), rest, value)}
