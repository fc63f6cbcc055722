"""Arrays in, intervals out. docs/stats-api.md shows the calls and docs/methods.md the methods."""

from .evidence import Evidence, Interval
from .means import difference_evidence, difference_interval, mean_evidence, mean_interval
from .quantiles import (
    quantile_difference_evidence,
    quantile_difference_interval,
    quantile_evidence,
    quantile_interval,
)
from .sample import Sample, UnsupportedStructure
from .stopping import Look, looks

__all__ = [
    "Evidence",
    "Interval",
    "Look",
    "Sample",
    "UnsupportedStructure",
    "difference_evidence",
    "difference_interval",
    "looks",
    "mean_evidence",
    "mean_interval",
    "quantile_difference_evidence",
    "quantile_difference_interval",
    "quantile_evidence",
    "quantile_interval",
]
