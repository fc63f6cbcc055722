"""The metrics of a suite, by name, and how each is read from a table."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pytest_oloproof.gate.classification import Classifier
from pytest_oloproof.gate.table import MISSING, OBSERVED, Column, Rows, Table
from pytest_oloproof.model.run import Criterion, SuiteRun

_FAILED = MISSING + 1  # one miss settles "all of them pass", whatever the rest are
_UNBOUNDED = (0.0, math.inf)


@dataclass(frozen=True, slots=True, eq=False)
class Metric:
    name: str
    kind: Literal["rate", "mean", "quantile"]
    read: Callable[[Table, Rows], Column]
    criteria: tuple[Criterion, ...] = ()  # those that it rests on
    value_range: tuple[float, float] = (0, 1)
    quantile: float = 0.5
    source: str = ""  # of a quantile
    per_class: bool = False
    by_group: bool = False  # its rows are groups
    over_replicates: bool = False  # the more there are, the harder it is to pass
    paired: bool = True  # False: which cases count depends on the outputs

    @property
    def is_cost(self) -> bool:
        return self.value_range == _UNBOUNDED


def metrics_of(suite: SuiteRun) -> dict[str, Metric]:
    metrics = {criterion.name: _of_criterion(criterion) for criterion in suite.criteria}
    criteria = {criterion.name: criterion for criterion in suite.criteria}
    for declared in suite.metrics:
        metrics |= {metric.name: metric for metric in _declared(declared, criteria, suite)}
    return metrics


def latency_metric(name: str) -> Metric | None:
    """`latency_p95` and its like, which need no declaration. `latency_p999` is the 99.9th."""
    if not (found := re.fullmatch(r"latency_p(\d{1,2}|99\d)", name)) or not int(found[1]):
        return None
    return _quantile(name, "latency_ms", int(found[1]) / (1000 if found[1][2:] else 100), None)


def all_replicates(column: Column) -> Column:
    return _column_of(_ranks(column).max(axis=1, keepdims=True), column.groups)


def _of_criterion(criterion: Criterion) -> Metric:
    return Metric(
        criterion.name,
        "mean" if criterion.score_range else "rate",
        lambda table, rows: table.judged(criterion).take(rows),
        (criterion,),
        criterion.score_range or (0, 1),
    )


def _quantile(name: str, source: str, quantile: float, score: Criterion | None) -> Metric:
    def read(table: Table, rows: Rows) -> Column:
        return (table.judged(score) if score else table.measured(source)).take(rows)

    value_range = (score and score.score_range) or _UNBOUNDED
    return Metric(name, "quantile", read, (score,) if score else (), value_range, quantile, source)


def _declared(
    declared: Mapping[str, Any], criteria: Mapping[str, Criterion], suite: SuiteRun
) -> Iterator[Metric]:
    name, kind = declared["id"], declared["type"]
    if kind == "quantile":
        source = declared["source"]
        yield _quantile(name, source, declared["quantile"], criteria.get(source))
        return
    parts = tuple(criteria[each] for each in declared.get("criteria") or [declared["criterion"]])
    if kind == "classification":
        classifier = Classifier(parts[0])
        for label in classifier.classes(suite):
            precision, recall = classifier.precision(label), classifier.recall(label)
            named = f"{name}.precision.{label}"
            yield Metric(named, "rate", precision, parts, per_class=True, paired=False)
            yield Metric(f"{name}.recall.{label}", "rate", recall, parts, per_class=True)
        return

    def read(table: Table, rows: Rows) -> Column:
        column = _all_criteria([table.judged(each).take(rows) for each in parts])
        if over_replicates:
            return all_replicates(column)
        return _all_of_group(column) if by_group else column

    by_group, over_replicates = kind == "every_case_in_group", kind == "every_replicate"
    yield Metric(name, "rate", read, parts, by_group=by_group, over_replicates=over_replicates)


def _all_criteria(columns: Sequence[Column]) -> Column:
    return _column_of(np.max([_ranks(column) for column in columns], axis=0), columns[0].groups)


def _all_of_group(column: Column) -> Column:
    """One row for each group, in the order of their first cases."""
    if column.groups is None:
        return column
    _, first, group = np.unique(column.groups, return_index=True, return_inverse=True)
    ranks = np.zeros((len(first), column.status.shape[1]), dtype=np.int8)
    np.maximum.at(ranks, group, _ranks(column))
    return _column_of(ranks[np.argsort(first)], None)


def _ranks(column: Column) -> NDArray[np.int8]:
    return np.where(column.numbers == 0, _FAILED, column.status).astype(np.int8)


def _column_of(ranks: NDArray[np.int8], groups: Rows | None) -> Column:
    numbers = np.select([ranks == _FAILED, ranks == OBSERVED], [0.0, 1.0], np.nan)
    return Column(numbers, np.where(ranks == _FAILED, OBSERVED, ranks).astype(np.int8), groups)
