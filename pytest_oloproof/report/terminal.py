"""The summary at the end of a run: legible at 80 columns, and without colour."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pytest_oloproof.errors import listing, shown_path
from pytest_oloproof.gate.estimate import Estimate
from pytest_oloproof.gate.rules import Decision, failures
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.policy import State
from pytest_oloproof.report import numbers
from pytest_oloproof.report.advice import advice, problems, remarks
from pytest_oloproof.report.lines import WIDTH, Line, Style, wrapped
from pytest_oloproof.report.usage import cache_text, spend_text
from pytest_oloproof.store.location import nearest_project
from pytest_oloproof.values import printable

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
        yield from wrapped(f"To reach it from here, add `-C {shown_path(folder)}` to commands.")
    if verdict.decisions:
        yield Line()
    for decision in verdict.decisions:
        yield from _rule(decision, verdict)
    for suite in verdict.studies:
        yield Line()
        if len(verdict.studies) > 1:
            yield Line(suite, "bold")
        yield from _metrics(suite, verdict)
    yield Line()
    for remark in remarks(verdict):
        yield from wrapped(remark)
    if spent := spend_text(run):
        yield Line(spent)
    yield Line(cache_text(run))
    for problem in problems(verdict):
        yield from wrapped(problem, style="red")
    if policy.rules:
        yield gate_line(verdict.action, verdict.exit_code)


def _rule(decision: Decision, verdict: Verdict) -> Iterator[Line]:
    rule, found = decision.rule, decision.estimate
    title = "  ".join([rule.id, rule.metric, decision.state, ", ".join(decision.reasons)])
    yield Line(title, _STYLES.get(decision.state, "yellow"))
    needs = f"needs {numbers.requirement(rule, found)}"
    if rule.kind == "observed_count":
        failed, missing, _ = failures(found)
        yield Line(f"  {failed:,} failed and {missing:,} missing; {needs}")
    elif found.interval.estimate is not None and "no_baseline" not in decision.reasons:
        yield Line(f"  {_drawn(found, numbers.thresholds(rule))}  | {needs}")
    if rule.scope or decision.at_earlier_look:  # which the list of metrics does not show
        yield from _estimate(rule.scope or "at an earlier look", found, indent="  ")
    yield from wrapped(advice(decision, verdict), indent="  ")


def _drawn(found: Estimate, thresholds: list[float]) -> str:
    """Such as `...[----o--|--]...`, where `o` is the estimate and `|` the threshold."""
    low, high = numbers.axis(found, thresholds)
    interval = found.interval

    def column(value: float) -> int:
        return min(_BAR - 1, max(0, round((value - low) / (high - low or 1) * (_BAR - 1))))

    start = 0 if interval.lower is None else column(interval.lower)
    end = _BAR - 1 if interval.upper is None else column(interval.upper)
    cells = ["-" if start <= at <= end else "." for at in range(_BAR)]
    cells[column(interval.estimate or 0)] = "o"
    cells[start] = "<" if interval.lower is None else "["
    cells[end] = ">" if interval.upper is None else "]"
    for threshold in thresholds:
        # Never over a bracket, whose side of the line is the whole point.
        at = column(threshold)
        if at == start:
            at += -1 if threshold <= (interval.lower or 0) else 1
        elif at == end:
            at += 1 if interval.upper is not None and threshold >= interval.upper else -1
        cells[max(at, 0) : at + 1] = "|"
    return "".join(cells)


def _metrics(suite: str, verdict: Verdict) -> Iterator[Line]:
    differences = {each.metric.name: each for each in verdict.differences if each.suite == suite}
    flips = {each.criterion: each for each in verdict.flips if each.suite == suite}
    for found in (each for each in verdict.metrics if each.suite == suite):
        name, gated = found.metric.name, verdict.gates(suite, found.metric)
        if found.metric.per_class and not gated:
            continue
        yield from _estimate(name, found, "not gated" if verdict.policy.rules and not gated else "")
        if name in differences:
            yield from _estimate("against the baseline", differences[name], indent="  ")
        if flipped := flips.get(name):
            for word, ids in ("fixed", flipped.fixed), ("broken", flipped.broken):
                yield from wrapped(f"{len(ids):,} {word}: {listing(ids)}" if ids else "", "  ")
        if gated or not verdict.policy.rules:
            yield from _slices(verdict.sliced(suite, found.metric))
    for confusion in (each for each in verdict.confusions if each.suite == suite):
        errors = Counter({pair: n for pair, n in confusion.counts.items() if pair[0] != pair[1]})
        common = (f"{wanted} as {got} ({n:,})" for (wanted, got), n in errors.most_common(_WEAKEST))
        yield from wrapped(
            f"{confusion.name} most often takes {', '.join(common)}" if errors else ""
        )


def _slices(slices: list[Estimate]) -> Iterator[Line]:
    shown = slices
    if len(slices) > 2 * _WEAKEST:
        sign = -1 if slices[0].metric.is_cost else 1
        shown = sorted(slices, key=lambda each: sign * (each.interval.estimate or 0))[:_WEAKEST]
        yield Line(f"  the weakest of {len(slices):,} slices:")
    for found in shown:
        scope = (found.scope or "").removeprefix("slice/metadata.")
        yield Line(
            f"  {scope}  {numbers.figure_and_bounds(found)}  {found.counts.observed:,} observed"
        )


def _estimate(name: str, found: Estimate, note: str = "", indent: str = "") -> Iterator[Line]:
    head = f"{indent}{name}  {numbers.figure_and_bounds(found)}"
    if waiting := numbers.pending_range(found):
        head = f"{indent}{name}  {waiting}  {numbers.Scale.of(found).bounds(found.interval)}"
    counts = numbers.counts_text(found)
    notes = " · ".join(filter(None, [numbers.structure_text(found), note]))
    if len(whole := f"{head}  {counts}") <= WIDTH:
        yield Line(whole)
        yield from wrapped(notes, f"{indent}  ")
    else:
        yield Line(head)
        yield from wrapped(" · ".join(filter(None, [counts, notes])), f"{indent}  ")
