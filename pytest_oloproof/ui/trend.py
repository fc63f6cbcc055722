"""The headline metric over time."""

from collections.abc import Sequence
from typing import NamedTuple

from pytest_oloproof.report.html.charts import Axis
from pytest_oloproof.store.runs import Listing


class Trend(NamedTuple):
    """The runs that measured one metric, and an axis that holds their intervals."""

    runs: list[Listing]  # oldest first
    axis: Axis


def find_trend(history: Sequence[Listing]) -> Trend | None:
    """The trend of the newest complete run's metric. Partial and outdated runs are left out."""
    measured = [
        (each, (headline["suite"], headline.get("system"), headline["name"], headline["scope"]))
        for each in history
        if each.summary.get("complete") and (headline := each.summary["headline"])
        if headline["estimate"] is not None and not each.summary.get("outdated")
    ]
    runs = [each for each, metric in measured if metric == measured[0][1]]
    if len(runs) < 2:
        return None
    figures = (each.summary["headline"][k] for each in runs for k in ("lower", "estimate", "upper"))
    known = [each for each in figures if each is not None]
    return Trend(runs[::-1], Axis(min(known), max(known)))
