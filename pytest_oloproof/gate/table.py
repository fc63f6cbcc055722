"""A suite's results as arrays: a row for each case, a column for each replicate."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_oloproof.gate.policy import slice_of
from pytest_oloproof.model.judgment import PASSED
from pytest_oloproof.model.run import Criterion, Result, SuiteRun
from pytest_oloproof.stats import Sample

Rows = NDArray[np.intp]

# In the order in which they prevail when several values must all pass.
NOT_APPLICABLE, EXCLUDED, OBSERVED, PENDING, MISSING = range(5)
_CODES = {"excluded": EXCLUDED, "observed": OBSERVED, "pending": PENDING, "missing": MISSING}


class Counts(NamedTuple):
    observed: int
    missing: int
    excluded: int
    pending: int

    @property
    def eligible(self) -> int:
        return self.observed + self.missing + self.pending


@dataclass(frozen=True, slots=True, eq=False)
class Column:
    """One metric's values. A number is NaN unless its status is OBSERVED."""

    numbers: NDArray[np.float64]
    status: NDArray[np.int8]
    groups: Rows | None
    largest_group: int = 1  # of the whole suite, where these are an early look

    def take(self, rows: Rows) -> "Column":
        groups = None if self.groups is None else self.groups[rows]
        return Column(self.numbers[rows], self.status[rows], groups)

    def counts(self) -> Counts:
        tally = np.bincount(self.status.ravel(), minlength=5).tolist()
        return Counts(tally[OBSERVED], tally[MISSING], tally[EXCLUDED], tally[PENDING])

    def rated(self, value: float) -> "Column":
        """As it would be if all that awaits review came to `value`."""
        pending = self.status == PENDING
        status = np.where(pending, OBSERVED, self.status).astype(np.int8)
        return replace(self, numbers=np.where(pending, value, self.numbers), status=status)

    def sample(self, value_range: tuple[float, float]) -> Sample:
        pending, excluded = self.status == PENDING, self.status < OBSERVED
        return Sample(self.numbers, self.groups, pending, value_range, excluded, self.largest_group)


class Table:
    def __init__(self, suite: SuiteRun, like: SuiteRun | None = None) -> None:
        """A baseline's cases are grouped `like` the candidate's."""
        self.suite, self._like = suite, like or suite
        self.row_of = {case.id: row for row, case in enumerate(suite.cases)}
        self.shape = len(suite.cases), suite.replicates
        self.results: list[Result | None] = [None] * (len(suite.cases) * suite.replicates)
        for result in suite.results:
            self.results[self.row_of[result.case_id] * suite.replicates + result.replicate] = result
        self._columns: dict[tuple[str, str], Column] = {}
        self._slices: dict[str, dict[str, Rows]] = {}

    @cached_property
    def groups(self) -> Rows | None:
        """Groups that all hold one case are plain cases."""
        units = [ids for ids in self._like.units().values() if len(ids) > 1]
        group_of = {case_id: number for number, ids in enumerate(units) for case_id in ids}
        numbers = [group_of.get(name, len(units) + row) for name, row in self.row_of.items()]
        return np.array(numbers, dtype=np.intp) if units else None

    @cached_property
    def present(self) -> NDArray[np.bool_]:
        """Which replicates came back."""
        return np.array([each is not None for each in self.results], dtype=bool).reshape(self.shape)

    def rows(self, case_ids: Iterable[str]) -> Rows:
        return np.array([self.row_of[case_id] for case_id in case_ids], dtype=np.intp)

    def slices(self, key: str) -> dict[str, Rows]:
        if key not in self._slices:
            found = defaultdict(list)
            for row, case in enumerate(self.suite.cases):
                if (value := case.slice_value(key)) is not None:
                    found[value].append(row)
            self._slices[key] = {value: np.array(found[value]) for value in sorted(found)}
        return self._slices[key]

    def within(self, rows: Rows, scope: str | None) -> Rows:
        if scope is None:
            return rows
        key, value = slice_of(scope)
        inside = np.zeros(self.shape[0], dtype=bool)
        inside[self.slices(key)[value]] = True
        return rows[inside[rows]]

    def judged(self, criterion: Criterion) -> Column:
        if (key := ("judged", criterion.name)) not in self._columns:
            name = criterion.name
            judgments = [each.judgments.get(name) if each else None for each in self.results]
            others = {cell: each for cell, each in enumerate(judgments) if each is not PASSED}
            numbers, status = np.ones(self.shape), np.full(self.shape, OBSERVED, dtype=np.int8)
            # A miss is false as a truth value, hence `is None`.
            numbers.flat[list(others)] = [None if j is None else j.value for j in others.values()]
            status.flat[list(others)] = [
                MISSING if j is None else _CODES[j.status] for j in others.values()
            ]
            if (case_ids := (self.suite.criterion(name) or criterion).case_ids) is not None:
                apart = np.delete(np.arange(self.shape[0]), self.rows(case_ids))
                numbers[apart], status[apart] = np.nan, NOT_APPLICABLE
            self._columns[key] = Column(numbers, status, self.groups)
        return self._columns[key]

    def measured(self, name: str) -> Column:
        """A field of the executions, such as `latency_ms`. A call that failed has none."""
        if (key := ("measured", name)) not in self._columns:
            values = [
                getattr(result.execution, name) if result and not result.execution.error else None
                for result in self.results
            ]
            numbers = np.array(values, dtype=np.float64).reshape(self.shape)
            status = np.where(np.isnan(numbers), MISSING, OBSERVED).astype(np.int8)
            self._columns[key] = Column(numbers, status, self.groups)
        return self._columns[key]
