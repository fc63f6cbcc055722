"""The rankings as tables of text, which every report shows alike."""

from pytest_oloproof.gate.metrics.base import ReportTable
from pytest_oloproof.gate.ranking import Ranking, Standing
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.report import numbers

_RULED_OUT = (
    ' A "no" beside an interval that includes 0 means that the system was shown to be worse at an '
    "earlier look, or worse than another system than the leader."
)


def leaderboards(verdict: Verdict) -> list[ReportTable]:
    return [_tabulate(ranking) for ranking in verdict.rankings]


def caption(verdict: Verdict) -> str:
    return (
        f"The differences, and who could be the best, all hold together at "
        f"{verdict.policy.confidence_level * 100:g}% confidence. Cost is the mean of a call, and "
        "latency the median."
    ) + _RULED_OUT * any(_seems_in_doubt(each) for r in verdict.rankings for each in r.standings)


def _seems_in_doubt(standing: Standing) -> bool:
    """Whether it is ruled out, though its difference from the leader could be zero."""
    if standing.could_be_best or standing.difference is None:
        return False
    lower, upper = standing.difference.interval.lower, standing.difference.interval.upper
    return (lower is None or lower <= 0) and (upper is None or upper >= 0)


def _tabulate(ranking: Ranking) -> ReportTable:
    """A column that no system has a value for is left out."""
    rows = [_cells(each) for each in ranking.standings]
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    order = ", lowest first" if ranking.lower_is_better else ""
    title = f"Leaderboard of {ranking.suite}: {ranking.metric.name}{order}"
    return ReportTable(title, columns, [[row[name] for name in columns] for row in rows])


def _cells(standing: Standing) -> dict[str, str]:
    found, difference, could_be_best, cost, latency = standing
    return {
        "System": found.system or "",
        "Value": found.scale.figure(found.interval.estimate)
        + " (uncorrected)" * (found.basis == "judge"),
        "From the leader": numbers.figure_and_bounds(difference) if difference else "",
        "Best?": "could be" if could_be_best else "no",
        "Cost": "" if cost is None else f"{cost:.3g} USD",
        "Latency": "" if latency is None else f"{latency:,.0f} ms",
    }
