"""Figures as people read them. Bounds round outward, so that no interval looks tighter."""

import math
from collections.abc import Callable
from typing import NamedTuple

from pytest_oloproof.gate.estimate import Estimate
from pytest_oloproof.gate.policy import Rule
from pytest_oloproof.stats import Interval

_UNITS = {"latency_ms": " ms", "cost_usd": " USD"}


class Scale(NamedTuple):
    factor: float = 100
    digits: int = 1
    unit: str = "%"
    signed: bool = False

    @classmethod
    def of(cls, found: Estimate) -> "Scale":
        signed, metric = found.baseline_values is not None, found.metric
        if metric.kind == "rate":
            return cls(100, 1, " pts" if signed else "%", signed)
        digits = 6 if metric.source == "cost_usd" else 1 if metric.is_cost else 3
        return cls(1, digits, _UNITS.get(metric.source, ""), signed)

    def figure(self, value: float | None) -> str:
        return "n/a" if value is None else self._number(value, round) + self.unit

    def bounds(self, interval: Interval) -> str:
        unit = "%" if self.unit == "%" else ""
        lower, upper = (
            "none" if value is None else self._number(value, rounding) + unit
            for value, rounding in ((interval.lower, math.floor), (interval.upper, math.ceil))
        )
        return f"[{lower}, {upper}]"

    def _number(self, value: float, rounding: Callable[[float], int]) -> str:
        step = 10**self.digits
        rounded = rounding(round(value * self.factor * step, 6)) / step
        return f"{rounded:{'+' if self.signed else ''},.{self.digits}f}"


def figure_and_bounds(found: Estimate) -> str:
    scale = Scale.of(found)
    return f"{scale.figure(found.interval.estimate)}  {scale.bounds(found.interval)}"


def pending_range(found: Estimate) -> str | None:
    """Where a rate will end up once its pending cases are rated."""
    return " to ".join(map(Scale().figure, found.once_rated)) or None


def counts_text(found: Estimate) -> str:
    counts = found.counts
    if found.baseline_values is not None and found.metric.paired:
        observed = f"{counts.observed:,} paired"
    elif found.passed is not None:
        observed = f"{found.passed:,} / {counts.observed:,} observed"
    else:
        observed = f"{counts.observed:,} observed"
    parts = [observed, f"{counts.missing:,} missing", f"{counts.excluded:,} excluded"]
    if counts.pending:
        parts.append(f"{counts.pending:,} pending")
    return " · ".join(parts)


def structure_text(found: Estimate) -> str:
    """What the interval takes as independent, where that is not simply each case."""
    interval, replicates = found.interval, found.values.numbers.shape[1]
    parts = []
    if interval.clusters is not None:
        weight = "by case, approximate" if interval.approximate else "each counting once"
        parts.append(f"{interval.clusters:,} groups, {weight}")
    elif found.metric.by_group:
        parts.append("counted in groups")
    if replicates > 1:
        parts.append(f"{replicates} replicates of each case")
    if interval.method != "dirichlet":
        parts.append(interval.method)
    return " · ".join(parts)


def thresholds(rule: Rule) -> list[float]:
    """Where the rule draws its lines, on the metric's own scale."""
    if not rule.compares:
        return [each for each in (rule.min, rule.max) if each is not None]
    margin = rule.margin or 0.0
    if rule.kind == "equivalence":
        return [0.0 - margin, margin]
    return [margin if rule.direction == "max" else 0.0 - margin]


def requirement(rule: Rule, found: Estimate) -> str:
    if rule.kind == "observed_count":
        return (
            f"at most {rule.max_failures:,} {'failure' if rule.max_failures == 1 else 'failures'}"
        )
    scale = Scale.of(found)
    if rule.compares and not scale.signed:
        return "a baseline"
    first, *others = (
        f"{line * scale.factor:{'+' if scale.signed and line else ''},.6g}{scale.unit}"
        for line in thresholds(rule)
    )
    if others:
        return f"between {first} and {others[0]}"
    if rule.kind == "superiority":
        return f"{'below' if rule.wants_less else 'above'} {first}"
    return f"{'at most' if rule.wants_less else 'at least'} {first}"


def axis(found: Estimate, lines: list[float]) -> tuple[float, float]:
    """A range that shows the interval and the thresholds, with some room around them."""
    interval = found.interval
    points = [
        p for p in (interval.lower, interval.estimate, interval.upper, *lines) if p is not None
    ]
    low, high = min(points, default=0), max(points, default=1)
    room = (high - low) * 0.15 or abs(high) * 0.1 or 0.1
    least, most = found.metric.value_range
    if found.baseline_values is not None:
        least, most = least - most, most - least
    return max(least, low - room), min(most, high + room)
