"""The summary at the end of a run: legible at 80 columns, and without colour."""

import math
from collections.abc import Iterator
from pathlib import Path

from pytest_oloproof.errors import listing, shown_path
from pytest_oloproof.gate.analysis import SuiteAnalysis
from pytest_oloproof.gate.estimate import Estimate
from pytest_oloproof.gate.metrics.base import ReportTable
from pytest_oloproof.gate.policy import Rule, State
from pytest_oloproof.gate.rules import Decision, outcome
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.model.values import printable
from pytest_oloproof.report import numbers
from pytest_oloproof.report.advice import advice, problems, remarks
from pytest_oloproof.report.changes import flip_words
from pytest_oloproof.report.leaderboard import caption, leaderboards
from pytest_oloproof.report.lines import WIDTH, Line, Style, wrapped
from pytest_oloproof.report.reasons import explain
from pytest_oloproof.report.usage import usage_lines
from pytest_oloproof.store.location import nearest_project

_STYLES: dict[State, Style] = {"PASS": "green", "FAIL": "red"}
_BAR = 34
_WEAKEST = 3


def summary(verdict: Verdict, folder: Path) -> Iterator[Line]:
    for line in _summary(verdict, folder):
        yield line._replace(text=printable(line.text))


def gate_line(action: str, exit_code: int) -> Line:
    style: Style = "red" if exit_code else "green" if action == "ALLOW" else "yellow"
    return Line(f"Gate: {action} (exit {exit_code})", style)


def _summary(verdict: Verdict, folder: Path) -> Iterator[Line]:
    run, policy = verdict.run, verdict.policy
    about = [f"Run {run.id}", *dict.fromkeys(filter(None, (each.system for each in run.suites)))]
    about += [f"baseline {verdict.baseline.id}"] if verdict.baseline else []
    yield from wrapped(" · ".join([*about, f"{policy.confidence_level * 100:g}% intervals"]))
    if folder != nearest_project(Path.cwd()):
        yield from wrapped(
            f"To find this run from here, add `-C {shown_path(folder)}` to commands."
        )
    if verdict.decisions:
        yield Line()
    for decision in verdict.decisions:
        yield from _rule(decision, verdict)
    for analysis in verdict.analyses:
        yield Line()
        if len(verdict.analyses) > 1:
            yield Line(analysis.suite.title, "bold")
        yield from _metrics(analysis, has_rules=bool(policy.rules))
    for board in leaderboards(verdict):
        yield Line()
        yield from _table(board)
    yield from wrapped(caption(verdict) if verdict.rankings else "")
    yield Line()
    for remark in remarks(verdict):
        yield from wrapped(remark)
    yield from map(Line, usage_lines(run))
    for problem in problems(verdict):
        yield from wrapped(problem, style="red")
    if policy.rules:
        yield gate_line(verdict.action, verdict.exit_code)


def _rule(decision: Decision, verdict: Verdict) -> Iterator[Line]:
    rule, found = decision.rule, decision.estimate
    (first, *others), style = decision.reasons, _STYLES.get(decision.state, "yellow")
    yield Line(
        "  ".join([numbers.decision_title(decision), rule.metric, decision.state, first]), style
    )
    yield from wrapped(f"also {', '.join(others)}" if others else "", "  ", style)
    needs = f"needs {numbers.requirement(rule, found)}"
    has_evidence = "no_baseline" not in decision.reasons
    if has_evidence and rule.is_observed:
        yield from wrapped(f"{numbers.finding(decision)}; {needs}", "  ")
    elif has_evidence and found.interval.estimate is not None:
        yield Line(f"  {_draw_interval(found, rule)}  | {needs}")
    if decision.observation and decision.observation.broken:
        yield from wrapped(f"broken: {listing(decision.observation.broken, most=10)}", "  ")
    # The list of metrics below shows no rule's slice, rival or earlier look.
    rival = rule.against and f"against {rule.against}"
    if where := [
        *filter(None, [rule.scope, rival, "at an earlier look" * decision.at_earlier_look])
    ]:
        yield from _estimate(" ".join(where), found, [], indent="  ")
    if decision.state != "PASS":
        yield from wrapped(explain(decision), indent="  ")
        yield from wrapped(advice(decision, verdict), indent="  ")


def _table(table: ReportTable) -> Iterator[Line]:
    rows = [[printable(str(cell)) for cell in row] for row in (table.columns, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield Line(table.title, "bold")
    for row in rows:
        yield Line("  ".join(map(str.ljust, row, widths)).rstrip())


def _draw_interval(found: Estimate, rule: Rule) -> str:
    """Such as `...[----o--|--]...`, where `o` is the estimate and `|` the threshold."""
    interval, thresholds = found.interval, numbers.thresholds(rule)
    low, high = numbers.axis(found, thresholds)
    lower = (-math.inf, 0, "<") if interval.lower is None else (interval.lower, 0, "[")
    upper = (math.inf, 4, ">") if interval.upper is None else (interval.upper, 4, "]")
    # A threshold that equals a bound is drawn outside it only if that decides the rule.
    ties = {lower[0]: -1, upper[0]: 5} if outcome(rule, interval).decided else {}
    lines = [(each, ties.get(each, 3), "|") for each in thresholds]
    middle = min(max(interval.estimate or 0, lower[0]), upper[0])
    marks = sorted([lower, (middle, 2, "o"), upper, *lines])
    drawing, inside = "", False
    for position, (value, _, mark) in enumerate(marks):  # each keeps a column of its own
        share = min(max((value - low) / (high - low or 1), 0), 1)
        column = min(round(share * (_BAR - 1)), _BAR - len(marks) + position)
        drawing = drawing.ljust(column, "-" if inside else ".") + mark
        inside ^= mark in "<[]>"
    return drawing.ljust(_BAR, ".")


def _metrics(analysis: SuiteAnalysis, *, has_rules: bool) -> Iterator[Line]:
    for found in analysis.main_estimates:
        name, gated = found.metric.name, analysis.gates(found.metric)
        ungated = "not gated" if has_rules and not gated else ""
        yield from _estimate(name, found, [numbers.structure_text(found), ungated])
        if (difference := analysis.differences.get(name)) and difference.counts.observed:
            method = numbers.method_text(difference)
            yield from _estimate("against the baseline", difference, [method], indent="  ")
        if flipped := analysis.flips.get(name):
            words = flip_words(analysis, name)
            for word, ids in zip(words, (flipped.fixed, flipped.broken), strict=True):
                yield from wrapped(f"{len(ids):,} {word}: {listing(ids)}" if ids else "", "  ")
        if gated or not has_rules:
            yield from _slices(analysis.slices(found.metric))
    for confusion in analysis.confusions:
        errors = confusion.mistakes[:_WEAKEST]
        common = (f"{wanted} taken for {got} ({n:,})" for (wanted, got), n in errors)
        yield from wrapped(
            f"Commonest mistakes of {confusion.name}: {', '.join(common)}" if errors else ""
        )


def _slices(slices: list[Estimate]) -> Iterator[Line]:
    shown = slices
    if len(slices) > 2 * _WEAKEST:
        sign = -1 if slices[0].metric.lower_is_better else 1
        seen = (each for each in slices if each.interval.estimate is not None)
        shown = sorted(seen, key=lambda each: sign * (each.interval.estimate or 0))[:_WEAKEST]
        yield Line(f"  the weakest of {len(slices):,} slices:")
    for found in shown:
        scope = (found.scope or "").removeprefix("slice/metadata.")
        yield Line(
            f"  {scope}  {numbers.figure_and_bounds(found)}  {found.counts.observed:,} observed"
        )


def _estimate(name: str, found: Estimate, notes: list[str], indent: str = "") -> Iterator[Line]:
    head = f"{indent}{name}  {numbers.figure_and_bounds(found)}"
    if waiting := numbers.pending_range(found):
        head = f"{indent}{name}  {waiting}  {found.scale.bounds(found.interval)}"
    counts = numbers.counts_text(found)
    fits = len(whole := f"{head}  {counts}") <= WIDTH
    yield Line(whole if fits else head)
    yield from wrapped(" · ".join(filter(None, notes if fits else [counts, *notes])), f"{indent}  ")
