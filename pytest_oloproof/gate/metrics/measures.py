"""What is measured of each call, and its mean."""

import math
from typing import ClassVar

from pytest_oloproof.gate.metrics.base import MeanMetric, Metric
from pytest_oloproof.gate.scale import Scale
from pytest_oloproof.gate.table import Column, Rows, Table
from pytest_oloproof.model.run import SuiteRun

MEASURES = {
    "latency_ms": Scale(1, 1, " ms"),
    "input_tokens": Scale(1, 1, ""),
    "output_tokens": Scale(1, 1, ""),
    "cost_usd": Scale(1, 6, " USD"),
    "steps": Scale(1, 2, ""),
}


class Mean(MeanMetric):
    """The mean over single calls. One more call could be any size, so it has no upper bound."""

    type: ClassVar[str] = "mean"
    value_range: ClassVar[tuple[float, float]] = (0, math.inf)
    lower_is_better: ClassVar[bool] = True

    source: str

    def metrics(self, suite: SuiteRun) -> list[Metric]:
        if self.source not in MEASURES:
            raise self._wrong_choice("source", self.source, [*MEASURES])
        return [self]

    @property
    def scale(self) -> Scale:  # type: ignore[override]
        return MEASURES[self.source]

    @property
    def reported_field(self) -> str:  # type: ignore[override]
        return self.source

    def read(self, table: Table, rows: Rows) -> Column:
        return table.measured(self.source).take(rows)
