"""What the overview draws, and where."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from pytest_oloproof.gate.analysis import SuiteAnalysis
from pytest_oloproof.gate.estimate import Estimate
from pytest_oloproof.gate.metrics.base import Confusion, ReportTable
from pytest_oloproof.report import numbers

_MOST_CLASSES = 100


class Axis(NamedTuple):
    """The range of values that a chart spans."""

    low: float
    high: float

    def at(self, value: float | None, otherwise: float = 0) -> float:
        """In percent of its length. A bound that does not exist is put at `otherwise`."""
        if value is None:
            return otherwise
        return round(100 * min(1, max(0, (value - self.low) / (self.high - self.low or 1))), 2)

    def ticks(self) -> list[float]:
        return [self.low + (self.high - self.low) * step / 4 for step in range(5)]


def shared_axis(estimates: Sequence[Estimate], lines: Sequence[float] = ()) -> Axis:
    lows, highs = zip(*(numbers.axis(each, list(lines)) for each in estimates), strict=True)
    return Axis(min(lows), max(highs))


def weakest_first(estimates: Sequence[Estimate]) -> list[Estimate]:
    def merit(found: Estimate) -> tuple[bool, float]:
        value = found.interval.estimate
        return value is None, (value or 0) * (-1 if found.metric.lower_is_better else 1)

    return sorted(estimates, key=merit)


def classes(analysis: SuiteAnalysis, confusion: Confusion) -> list[tuple[str, list[Estimate]]]:
    """The weakest classes by recall, each with its recall, its precision and its F1.

    The counts choose them, since an estimate for every class takes classes times cases.
    """
    totals, metrics = _count_expected(confusion), analysis.metrics.by_name
    names = {
        label: [f"{confusion.name}.{word}.{label}" for word in ("recall", "precision", "f1")]
        for label in totals
    }
    labels = [label for label in totals if names[label][0] in metrics]
    labels.sort(key=lambda label: confusion.counts.get((label, label), 0) / totals[label])
    return [
        (label, [analysis.estimate(metrics[name]) for name in names[label] if name in metrics])
        for label in labels[:_MOST_CLASSES]
    ]


def _count_expected(confusion: Confusion) -> Counter[str]:
    totals = Counter[str]()
    for (wanted, _), count in confusion.counts.items():
        totals[wanted] += count
    return totals


class LineChart(NamedTuple):
    """A table's plot. Each line has a name, and its points as (x, y)."""

    x_axis: Axis
    y_axis: Axis
    lines: dict[str, list[tuple[float, float]]]


def line_chart(table: ReportTable) -> LineChart | None:
    """None if the table has no plot, or no point to draw. Both axes take in 0 and 1."""
    if table.plot is None:
        return None
    records = [dict(zip(table.columns, row, strict=False)) for row in table.rows]

    def points(column: str, against: str) -> list[tuple[float, float]]:
        pairs: list[Any] = [(each.get(against), each.get(column)) for each in records]
        return sorted(
            pair
            for pair in pairs
            if all(isinstance(cell, int | float) and math.isfinite(cell) for cell in pair)
        )

    lines = {column: points(column, table.plot.x) for column in table.plot.y}
    if not (drawn := [point for line in lines.values() for point in line]):
        return None
    x_axis, y_axis = (Axis(min(0, *side), max(1, *side)) for side in zip(*drawn, strict=True))
    return LineChart(x_axis, y_axis, lines)


class Matrix(NamedTuple):
    """A confusion matrix, laid out for drawing."""

    labels: list[str]
    left_out: int  # classes
    cells: list[tuple[int, int, int, float]]  # row, column, count, share of the expected class


def matrix(confusion: Confusion) -> Matrix:
    """Of too many classes, it keeps those with the most mistakes."""
    totals, trouble = _count_expected(confusion), Counter[str]()
    for (wanted, got), count in confusion.counts.items():
        for label in (wanted, got):
            trouble[label] += count * (wanted != got)
    labels = sorted((label for label, _ in trouble.most_common(_MOST_CLASSES)), key=str.casefold)
    place = {label: number for number, label in enumerate(labels)}
    cells = [
        (place[wanted], place[got], count, count / totals[wanted])
        for (wanted, got), count in confusion.counts.items()
        if wanted in place and got in place
    ]
    return Matrix(labels, len(trouble) - len(labels), cells)
