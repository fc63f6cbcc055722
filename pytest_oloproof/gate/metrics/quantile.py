"""A quantile of a score, or of something that was measured of each call."""

import math
import re
from typing import ClassVar

from pydantic import Field

from pytest_oloproof import stats
from pytest_oloproof.gate.metrics.base import Estimator, Metric
from pytest_oloproof.gate.metrics.measures import MEASURES
from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.gate.scale import Scale
from pytest_oloproof.gate.table import Column, Rows, Table
from pytest_oloproof.model.run import SuiteRun


class Quantile(Metric):
    """A quantile over single calls."""

    type: ClassVar[str] = "quantile"
    kind: ClassVar[str] = "quantile"

    source: str
    quantile: float = Field(gt=0, lt=1)

    def metrics(self, suite: SuiteRun) -> list[Metric]:
        scores = {each.name: each for each in suite.criteria if each.score_range}
        if self.source in scores:
            return [self.resting_on(scores[self.source])]
        if self.source not in MEASURES:
            raise self._wrong_choice("source", self.source, [*MEASURES, *scores])
        return [self]

    @property
    def value_range(self) -> tuple[float, float]:  # type: ignore[override]
        return next((c.score_range for c in self.criteria if c.score_range), (0, math.inf))

    @property
    def scale(self) -> Scale:  # type: ignore[override]
        return Metric.scale if self.criteria else MEASURES[self.source]

    @property
    def lower_is_better(self) -> bool:  # type: ignore[override]
        return not self.criteria

    @property
    def reported_field(self) -> str | None:  # type: ignore[override]
        return None if self.criteria else self.source

    def read(self, table: Table, rows: Rows) -> Column:
        column = table.judged(*self.criteria) if self.criteria else table.measured(self.source)
        return column.take(rows)

    def estimator(self, values: Column, policy: Policy) -> Estimator:
        sample = values.sample(self.value_range)
        return stats.quantile_evidence(sample, self.quantile, weighting=policy.cluster_weighting)

    def difference_estimator(self, values: Column, baseline: Column, policy: Policy) -> Estimator:
        ours, theirs = values.sample(self.value_range), baseline.sample(self.value_range)
        return stats.quantile_difference_evidence(
            ours, theirs, self.quantile, weighting=policy.cluster_weighting
        )


def latency_metric(name: str) -> Metric | None:
    """`latency_p95` and its like, which need no declaration. `latency_p999` is the 99.9th."""
    if not (found := re.fullmatch(r"latency_p(\d{1,2}|99\d)", name)) or not int(found[1]):
        return None
    quantile = int(found[1]) / (1000 if found[1][2:] else 100)
    return Quantile.model_construct(id=name, source="latency_ms", quantile=quantile)
