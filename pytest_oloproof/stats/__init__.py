"""Arrays in, intervals out. docs/stats-api.md shows the calls and docs/methods.md the methods."""

from .evidence import Evidence, Interval
from .judges import (
    CorrectedEvidence,
    LabelledSample,
    carried_over_difference_evidence,
    carried_over_evidence,
    corrected_difference_evidence,
    corrected_evidence,
)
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
    "CorrectedEvidence",
    "Evidence",
    "Interval",
    "LabelledSample",
    "Look",
    "Sample",
    "UnsupportedStructure",
    "carried_over_difference_evidence",
    "carried_over_evidence",
    "corrected_difference_evidence",
    "corrected_evidence",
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
