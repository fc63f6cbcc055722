"""Making an output the ground truth, and taking that back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from pytest_oloproof.datasets.cell import Cell
from pytest_oloproof.datasets.table import format_cell, strip_padding
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import TruthLocation
from pytest_oloproof.model.values import ABSENT, digest, excerpt, plain
from pytest_oloproof.review.versions import ConflictError


@dataclass(frozen=True)
class Truth:
    """Reads and writes the ground truth of one evaluator."""

    location: TruthLocation

    def of_case(self, case: Case) -> Any:
        return self.location.value_in(case.expected)

    def offered_by(self, output: Any) -> Any:
        value, field = self.location.output_in(output), self.location.output_path
        if value is ABSENT or value is None:
            raise ConfigError(f"the output has no `{field or 'value'}`: {excerpt(output)}")
        return value

    def written(self, case: Case, value: Any, others: Iterable[Case]) -> Any:
        """The case's expected value, with this truth. A case with none takes the others' shape.

        None clears the truth.
        """
        shaped = next((each for each in chain([case], others) if each.expected is not None), case)
        path = self.location.path_in(shaped.expected)
        if path and "*" in path.split("."):
            raise ConfigError(
                f"`{path}` names several values, so edit this ground truth in its file"
            )
        return _set_at(plain(case.expected), path.split(".") if path else [], value)

    def give(
        self, value: Any, chosen: Iterable[Case], seen: Mapping[str, Case], rows: Sequence[Case]
    ) -> list[Case]:
        """The chosen rows with this truth. `seen` is the cases as the person saw them, by id."""
        changed = []
        for row in chosen:
            if self._holds(row, value):
                continue
            if row.id not in seen:
                raise ConflictError("this case is newer than the run: run again first", key=row.id)
            if not self._holds(row, self.of_case(seen[row.id])):
                problem = (
                    f"the data set has a newer ground truth, {self._show(row)}: run again first"
                )
                raise ConflictError(problem, key=row.id)
            changed.append(replace(row, expected=self.written(row, value, rows)))
        return changed

    def restore(self, value: Any, replaced: Mapping[str, Any], rows: Sequence[Case]) -> list[Case]:
        """The opposite of `give`. A row whose truth is no longer `value` keeps its later edit."""
        return [
            replace(row, expected=self.written(row, self._in(replaced[row.id]), rows))
            for row in rows
            if row.id in replaced and self._holds(row, value)
        ]

    def _in(self, expected: Any) -> Any:
        return plain(_or_none(self.location.value_in(expected)))

    def _holds(self, case: Case, value: Any) -> bool:
        held = self.of_case(case)
        if isinstance(held, Cell):  # a table's cell has neither a type nor padding
            return held.matches(value) or held == strip_padding(format_cell(_or_none(value)))
        return digest(self._in(case.expected)) == digest(_or_none(value))

    def _show(self, case: Case) -> str:
        return excerpt(self._in(case.expected))


def _or_none(value: Any) -> Any:
    return None if value is ABSENT else value


def _set_at(whole: Any, steps: list[str], value: Any) -> Any:
    """None removes the field, and with it any object that it leaves empty."""
    if not steps:
        return value
    if isinstance(whole, dict) and (dotted := ".".join(steps)) in whole:  # as `pick` reads it
        steps = [dotted]
    step, *rest = steps
    if isinstance(whole, list) and step.isdecimal() and (at := int(step)) < len(whole):
        return [*whole[:at], _set_at(whole[at], rest, value), *whole[at + 1 :]]
    fields = whole if isinstance(whole, dict) else {}
    if (part := _set_at(fields.get(step), rest, value)) is not None:
        return {**fields, step: part}
    return {key: other for key, other in fields.items() if key != step} or None
