"""Arrays in, intervals out. docs/reference/stats-api.md shows the calls."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from .classifiers import average_precision_evidence, f1_evidence, roc_auc_evidence
    from .influence import SetEvidence
    from .judges import (
        CorrectedEvidence,
        LabelledSample,
        carried_over_difference_evidence,
        carried_over_evidence,
        corrected_difference_evidence,
        corrected_evidence,
    )
else:
    _OF_CLASSIFIERS = "SetEvidence", "average_precision_evidence", "f1_evidence", "roc_auc_evidence"

    def __getattr__(name: str) -> Any:
        """Most runs have no model judge and no classifier, so these modules load on first use."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "classifiers" if name in _OF_CLASSIFIERS else "judges"
        return getattr(import_module(f"{__name__}.{module}"), name)


__all__ = [
    "CorrectedEvidence",
    "Evidence",
    "Interval",
    "LabelledSample",
    "Look",
    "Sample",
    "SetEvidence",
    "UnsupportedStructure",
    "average_precision_evidence",
    "carried_over_difference_evidence",
    "carried_over_evidence",
    "corrected_difference_evidence",
    "corrected_evidence",
    "difference_evidence",
    "difference_interval",
    "f1_evidence",
    "looks",
    "mean_evidence",
    "mean_interval",
    "quantile_difference_evidence",
    "quantile_difference_interval",
    "quantile_evidence",
    "quantile_interval",
    "roc_auc_evidence",
]
