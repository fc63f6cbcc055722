"""What the suite's own cases show, for the rules that claim nothing about any others."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_oloproof.gate.estimate import Estimate
from pytest_oloproof.gate.metrics.base import Metric
from pytest_oloproof.gate.policy import Policy, Rule
from pytest_oloproof.gate.table import OBSERVED, Column, Rows, Table


class Observation(NamedTuple):
    """A metric's value or change, and its broken cases, however the unknown values turn out."""

    lowest: float
    highest: float
    broken: list[str]
    maybe_broken: list[str]
    not_run: int  # cases
    missing: int  # values, on either side
    pending: int


def observe(
    rule: Rule, found: Estimate, table: Table, baseline: Table | None, rows: Rows, policy: Policy
) -> Observation | None:
    """None for the kinds of rule that the estimate alone decides."""
    if rule.kind not in ("observed_value", "observed_regressions"):
        return None
    rows = np.sort(table.within(rows, rule.scope))
    not_run = int((~table.present[rows].all(axis=1)).sum())
    sides = [found.values, *filter(None, [found.baseline_values])]
    broken: list[str] = []
    maybe_broken: list[str] = []
    if rule.max_broken is not None and baseline and found.baseline_values:
        # Cases go by id alone here, or editing a case would hide that it broke.
        ids = [table.suite.cases[row].id for row in rows]
        ids = [name for name in ids if name in baseline.row_of]
        sides = [found.metric.read(each, each.rows(ids)) for each in (table, baseline)]
        names = np.array(_row_names(found.metric, table, ids), dtype=object)
        surely, possibly = _find_broken(*sides)
        broken, maybe_broken = names[surely].tolist(), names[possibly & ~surely].tolist()
    missing = sum(side.counts().missing for side in sides)
    pending = sum(side.counts().pending for side in sides)
    lowest, highest = _find_extremes(found, policy)
    return Observation(lowest, highest, broken, maybe_broken, not_run, missing, pending)


def _find_broken(now: Column, before: Column) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The rows that passed most replicates before and miss most now: surely, and possibly."""

    def mostly(column: Column, value: int, *, with_unknown: bool) -> NDArray[np.bool_]:
        hits = (column.numbers == value) | (with_unknown & (column.status > OBSERVED))
        most: NDArray[np.bool_] = 2 * hits.sum(axis=1) > (column.status >= OBSERVED).sum(axis=1)
        return most

    surely, possibly = (
        mostly(before, 1, with_unknown=unknown) & mostly(now, 0, with_unknown=unknown)
        for unknown in (False, True)
    )
    return surely, possibly


def _row_names(metric: Metric, table: Table, ids: list[str]) -> list[str]:
    """A metric of whole groups has one row for each, in the order of their first cases."""
    if not metric.by_group:
        return ids
    cases = (table.suite.cases[row] for row in table.rows(ids))
    return [name for _, name in dict.fromkeys(case.unit for case in cases)]


def _find_extremes(found: Estimate, policy: Policy) -> tuple[float, float]:
    """The least and the most that the estimate can be, once every unknown value is known."""
    ours, theirs, value = found.values, found.baseline_values, found.interval.estimate
    if not any((side.status > OBSERVED).any() for side in (ours, theirs) if side):
        return (-math.inf, math.inf) if value is None else (value, value)
    # No method changes an estimate, and the default one fits any cases.
    policy = policy.model_copy(update={"cluster_method": "dirichlet"})

    def extremes(column: Column) -> tuple[float, float]:
        least, most = found.metric.extremes(column, policy)
        return (-math.inf, math.inf) if least is None or most is None else (least, most)

    if theirs is None:
        return extremes(ours)
    if found.metric.is_paired:  # a case that one side excludes counts on neither
        counts = [side.status.max(axis=1, keepdims=True) >= OBSERVED for side in (ours, theirs)]
        ours, theirs = ours.only(counts[1]), theirs.only(counts[0])
    (our_least, our_most), (their_least, their_most) = extremes(ours), extremes(theirs)
    return our_least - their_most, our_most - their_least
