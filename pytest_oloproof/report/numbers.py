"""Estimates and rules in words and figures, as every report shows them."""

from pytest_oloproof.gate.estimate import Estimate
from pytest_oloproof.gate.policy import Rule
from pytest_oloproof.gate.rules import Decision, failures
from pytest_oloproof.gate.scale import Scale as Scale
from pytest_oloproof.report.phrases import count_of


def figure_and_bounds(found: Estimate) -> str:
    figure, interval = found.scale.figure(found.interval.estimate), found.interval
    return figure if interval.method == "none" else f"{figure}  {found.scale.bounds(interval)}"


def pending_range(found: Estimate) -> str | None:
    """Where a rate will end up once its pending cases are rated."""
    return " to ".join(map(found.scale.figure, found.once_rated)) or None


def counts_text(found: Estimate) -> str:
    counts = found.counts
    if found.baseline_values is not None and found.metric.is_paired:
        observed = f"{counts.observed:,} paired"
    elif found.passed is not None and found.basis not in ("sample", "carried_over"):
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
        weight = "by case" if found.values.largest_is_certain else "each counting once"
        weight = "by case, approximate" if interval.approximate else weight
        parts.append(f"{count_of(interval.clusters, 'group')}, {weight}")
    elif found.metric.by_group:
        parts.append("counted in groups")
    if found.values.repeats is not None and found.values.largest_units()[1] > 1:
        parts.append("repeats merged")
    if replicates > 1:
        parts.append(f"{replicates} replicates of each case")
    return " · ".join(filter(None, [*parts, method_text(found)]))


def method_text(found: Estimate) -> str:
    """Empty for the default method."""
    if found.correction:
        return found.correction.describe(found.scale)
    method = found.interval.method
    return {"dirichlet": "", "none": "no interval"}.get(method, method)


def decision_title(decision: Decision) -> str:
    """The rule's id, and its system where the run holds several."""
    system = decision.estimate.system
    against = f" against {decision.rule.against}" if decision.rule.against else ""
    return decision.rule.id if system is None else f"{decision.rule.id} [{system}{against}]"


def finding(decision: Decision) -> str:
    """What the rule was decided on: an interval, or what the suite's own cases showed."""
    rule, found, seen = decision.rule, decision.estimate, decision.observation
    if rule.kind == "observed_count":
        failed, missing, pending = failures(found)
        waiting = f", {pending:,} pending" if pending else ""
        return f"{failed:,} failed{waiting} and {missing:,} missing"
    if seen is None or "no_baseline" in decision.reasons:
        return figure_and_bounds(found)
    parts = [] if rule.max_broken is None else [f"{len(seen.broken):,} broken"]
    if thresholds(rule):
        parts.append(found.scale.figure(found.interval.estimate))
    unknown = (seen.missing, "missing"), (seen.pending, "pending")
    parts += [f"{count:,} {word}" for count, word in unknown if count]
    return f"{', '.join(parts)} on these cases"


def cell_text(cell: str | float | None) -> str:
    """A cell of a metric's own table."""
    if isinstance(cell, float):
        return f"{cell:.6g}"
    return "" if cell is None else str(cell)


def thresholds(rule: Rule) -> list[float]:
    """Where the rule draws its lines, on the metric's own scale."""
    if not rule.compares:
        return [each for each in (rule.min, rule.max) if each is not None]
    if rule.kind == "observed_regressions" and rule.max_drop is None:
        return []
    margin = rule.margin or rule.max_drop or 0.0
    if rule.kind == "equivalence":
        return [0.0 - margin, margin]
    return [margin if rule.direction == "max" else 0.0 - margin]


def requirement(rule: Rule, found: Estimate) -> str:
    if rule.kind == "observed_count":
        return (
            f"at most {rule.max_failures:,} {'failure' if rule.max_failures == 1 else 'failures'}"
        )
    scale = found.scale
    if rule.compares and not scale.signed:
        return "a baseline"
    limits = [] if rule.max_broken is None else [f"at most {rule.max_broken:,} broken"]
    if thresholds(rule):
        limits.append(_describe_thresholds(rule, scale))
    return " and ".join(limits)


def _describe_thresholds(rule: Rule, scale: Scale) -> str:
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
