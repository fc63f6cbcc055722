"""An `exact_match` read as a classifier: a confusion matrix, precision and recall."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_oloproof.gate.table import NOT_APPLICABLE, OBSERVED, Column, Rows, Table
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.run import Criterion, SuiteRun
from pytest_oloproof.model.values import ABSENT, excerpt, pick

_NO_LABEL = "(none)"


class Confusion(NamedTuple):
    suite: str
    name: str
    counts: dict[tuple[str, str], int]  # by expected and then predicted label


class _Labels(NamedTuple):
    names: list[str]
    expected: NDArray[np.intp]  # positions in `names`, shaped like the table
    predicted: NDArray[np.intp]


class Classifier:
    def __init__(self, criterion: Criterion) -> None:
        self._criterion = criterion
        self._labels: dict[Table, _Labels] = {}

    def classes(self, suite: SuiteRun) -> list[str]:
        judged = set(self._criterion.case_ids or (case.id for case in suite.cases))
        return sorted({self._expected(c) for c in suite.cases if c.id in judged} - {_NO_LABEL})

    def recall(self, label: str) -> Callable[[Table, Rows], Column]:
        def read(table: Table, rows: Rows) -> Column:
            labels = self._labelled(table)
            return self._only(table, _is(labels.expected, label, labels.names)).take(rows)

        return read

    def precision(self, label: str) -> Callable[[Table, Rows], Column]:
        def read(table: Table, rows: Rows) -> Column:
            labels = self._labelled(table)
            # A case with no answer might have been given this label.
            unknown = table.judged(self._criterion).status > OBSERVED
            predicted = _is(labels.predicted, label, labels.names)
            return self._only(table, predicted | unknown).take(rows)

        return read

    def confusion(self, table: Table, rows: Rows, name: str) -> Confusion:
        names, expected, predicted = self._labelled(table)
        seen = table.judged(self._criterion).status[rows] == OBSERVED
        pairs = Counter(
            zip(expected[rows][seen].tolist(), predicted[rows][seen].tolist(), strict=True)
        )
        counts = {(names[wanted], names[got]): count for (wanted, got), count in pairs.items()}
        return Confusion(table.suite.name, name, dict(sorted(counts.items())))

    def _only(self, table: Table, kept: NDArray[np.bool_]) -> Column:
        column = table.judged(self._criterion)
        status = np.where(kept, column.status, NOT_APPLICABLE).astype(np.int8)
        return Column(np.where(kept, column.numbers, np.nan), status, column.groups)

    def _labelled(self, table: Table) -> _Labels:
        if table not in self._labels:
            field, replicates = self._criterion.definition.get("field"), table.shape[1]
            wanted = [self._expected(case) for case in table.suite.cases for _ in range(replicates)]
            right = (table.judged(self._criterion).numbers == 1).ravel().tolist()
            got = [
                label if passed else self._label(result and pick(result.execution.output, field))
                for label, passed, result in zip(wanted, right, table.results, strict=True)
            ]
            code: dict[str, int] = {}
            expected, predicted = (
                np.reshape([code.setdefault(label, len(code)) for label in side], table.shape)
                for side in (wanted, got)
            )
            self._labels[table] = _Labels(list(code), expected, predicted)
        return self._labels[table]

    def _expected(self, case: Case) -> str:
        options = self._criterion.definition
        field = options.get("field") if isinstance(case.expected, dict) else None
        return self._label(pick(case.expected, options.get("expected_field", field)))

    def _label(self, value: object) -> str:
        if value is ABSENT or value is None:
            return _NO_LABEL
        options = self._criterion.definition
        text = value if isinstance(value, str) else excerpt(value)
        text = text.strip() if options.get("strip", True) else text
        return text.casefold() if options.get("casefold") else text


def _is(codes: NDArray[np.intp], label: str, names: list[str]) -> NDArray[np.bool_]:
    return np.asarray(codes == (names.index(label) if label in names else -1))
