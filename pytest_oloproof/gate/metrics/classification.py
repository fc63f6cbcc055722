"""A criterion read as a classifier: a confusion matrix, and each class's precision and recall."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_oloproof import stats
from pytest_oloproof.gate.metrics.base import Confusion, Estimator, Metric, MetricFamily, RateMetric
from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.gate.table import OBSERVED, Column, Rows, Table
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import Criterion, LabelFormat, TruthLocation
from pytest_oloproof.model.run import SuiteRun
from pytest_oloproof.model.values import ABSENT, excerpt, pick

_NO_LABEL = "(none)"


class Classification(MetricFamily):
    """Gives `<id>.precision.<class>` and `<id>.recall.<class>` for each expected class."""

    type: ClassVar[str] = "classification"

    criterion: str

    def metrics(self, suite: SuiteRun) -> Iterator[Metric]:
        criterion = self._classifier(suite)
        judged = set(criterion.case_ids or (case.id for case in suite.cases))
        labels = {_expected_label(criterion, case) for case in suite.cases if case.id in judged}
        for label in sorted(labels - {_NO_LABEL}):
            for word, metric in ("precision", Precision), ("recall", Recall):
                name = f"{self.id}.{word}.{label}"
                yield metric.model_construct(id=name, label=label).resting_on(criterion)

    def confusion(self, table: Table, rows: Rows) -> Confusion:
        criterion = self._classifier(table.suite)
        names, expected, predicted = labels_of(table, criterion)
        seen = table.judged(criterion).status[rows] == OBSERVED
        pairs = Counter(
            zip(expected[rows][seen].tolist(), predicted[rows][seen].tolist(), strict=True)
        )
        counts = {(names[wanted], names[got]): count for (wanted, got), count in pairs.items()}
        return Confusion(self.id, dict(sorted(counts.items())))

    def _classifier(self, suite: SuiteRun) -> Criterion:
        return self.choose("criterion", self.criterion, (c for c in suite.criteria if c.labels))


class Recall(RateMetric):
    """The share of a class's cases that were given its label."""

    is_detail: ClassVar[bool] = True

    label: str

    def read(self, table: Table, rows: Rows) -> Column:
        labels = labels_of(table, *self.criteria)
        expected = labels.expected == labels.code(self.label)
        return table.judged(*self.criteria).only(expected).take(rows)


class Precision(RateMetric):
    """The share of the predictions of a class that were right."""

    is_detail: ClassVar[bool] = True
    is_paired: ClassVar[bool] = False  # two runs predict a class on different cases

    label: str

    def read(self, table: Table, rows: Rows) -> Column:
        labels, column = labels_of(table, *self.criteria), table.judged(*self.criteria)
        # A case with no answer might have been given this label.
        predicted = (labels.predicted == labels.code(self.label)) | (column.status > OBSERVED)
        return column.only(predicted).take(rows)

    def estimator(self, values: Column, policy: Policy) -> Estimator:
        """Each prediction counts once, so a case weighs as much as its replicates that made it."""
        cases, replicates = values.status.shape
        if replicates == 1:
            return super().estimator(values, policy)
        if values.groups is None:  # a case's replicates are then copies of it
            repeats = np.arange(cases) if values.repeats is None else values.repeats
            values = replace(values, repeats=repeats, most_repeats=values.most_repeats * replicates)
        predictions = replace(
            values.take(np.arange(cases).repeat(replicates)),
            numbers=values.numbers.ravel(),
            status=values.status.ravel(),
            largest_group=values.largest_group * replicates,
        )
        return stats.mean_evidence(predictions.sample((0, 1)), weighting=policy.cluster_weighting)


class Labels(NamedTuple):
    """The expected and the predicted class of each cell of a table, as positions in `names`."""

    names: list[str]
    expected: NDArray[np.intp]
    predicted: NDArray[np.intp]

    def code(self, label: str) -> int:
        return self.names.index(label) if label in self.names else -1


def labels_of(table: Table, criterion: Criterion) -> Labels:
    def build() -> Labels:
        path = (criterion.truth or TruthLocation()).output_path
        wanted = [_expected_label(criterion, case) for case, _ in table.cells()]
        right = (table.judged(criterion).numbers == 1).ravel().tolist()
        got = [
            label if passed else _label(criterion, result and pick(result.execution.output, path))
            for label, passed, result in zip(wanted, right, table.results, strict=True)
        ]
        code: dict[str, int] = {}
        expected, predicted = (
            np.reshape([code.setdefault(label, len(code)) for label in side], table.shape)
            for side in (wanted, got)
        )
        return Labels(list(code), expected, predicted)

    return table.cached(("labels", criterion.name), build)


def _expected_label(criterion: Criterion, case: Case) -> str:
    return _label(criterion, (criterion.truth or TruthLocation()).value_in(case.expected))


def _label(criterion: Criterion, value: object) -> str:
    if value is ABSENT or value is None:
        return _NO_LABEL
    text = value if isinstance(value, str) else excerpt(value)
    return (criterion.labels or LabelFormat()).normalize(text)
