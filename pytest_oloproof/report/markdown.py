"""The report for a pull request or a CI job summary."""

import re
from collections.abc import Iterator, Sequence

from pytest_oloproof.errors import listing
from pytest_oloproof.gate.estimate import Estimate
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.model.values import printable
from pytest_oloproof.report import numbers
from pytest_oloproof.report.advice import advice, problems, remarks
from pytest_oloproof.report.usage import usage_lines

_MARKS = {"PASS": "✅", "FAIL": "❌", "INSUFFICIENT_EVIDENCE": "❔", "MANUAL_REVIEW": "👀"}
_MOST_ROWS = 200  # GitHub refuses a job summary over 1 MiB


def markdown_report(verdict: Verdict) -> str:
    return "\n\n".join(filter(None, _blocks(verdict))) + "\n"


def _blocks(verdict: Verdict) -> Iterator[str | None]:
    gate = f"Gate: {verdict.action} (exit {verdict.exit_code})"
    yield f"## {gate if verdict.policy.rules else 'Results'}"
    yield from (f"> {_text(problem)}" for problem in problems(verdict))
    yield _table(
        ["Rule", "Metric", "Interval", "Needs", "State", "Reason"],
        [
            [
                _code(numbers.decision_title(each)),
                _name(each.estimate, verdict),
                numbers.figure_and_bounds(each.estimate),
                numbers.requirement(each.rule, each.estimate),
                f"{_MARKS[each.state]} {each.state}",
                ", ".join(map(_code, each.reasons)),
            ]
            for each in verdict.decisions
        ],
    )
    undecided = (each for each in verdict.decisions if each.state != "PASS")
    yield "\n".join(
        f"- {_code(numbers.decision_title(each))}: {_text(advice(each, verdict))}"
        for each in undecided
    )
    shown = [found for analysis in verdict.analyses for found in analysis.main_estimates]
    slices = [
        part
        for analysis in verdict.analyses
        for found in analysis.main_estimates
        if analysis.gates(found.metric) or not verdict.policy.rules
        for part in analysis.slices(found.metric)
    ]
    for title, estimates in (
        ("Metrics", shown),
        ("Against the baseline", verdict.differences),
        ("Slices", slices),
    ):
        if estimates:
            yield f"### {title}"
            yield _table(
                ["Metric", "Interval", "Cases"], [_row(each, verdict) for each in estimates]
            )
    for analysis in verdict.analyses:
        owner = f"{_code(analysis.suite.title)} " if len(verdict.analyses) > 1 else ""
        yield "\n".join(
            f"- {owner}{_code(name)}: {len(ids):,} {word}: {listing(map(_code, ids), most=20)}"
            for name, flips in analysis.flips.items()
            for word, ids in (("broken", flips.broken), ("fixed", flips.fixed))
            if ids
        )
        for table in analysis.report_tables:
            yield f"### {owner}{_text(table.title)}"
            cells = [[_text(numbers.cell_text(cell)) for cell in row] for row in table.rows]
            yield _table(list(map(_text, table.columns)), cells)
    yield from map(_text, remarks(verdict))
    usage = (_text(part) for line in usage_lines(verdict.run) for part in line.split(" · "))
    yield " · ".join([f"Run {_code(verdict.run.id)}", *usage])


def _row(found: Estimate, verdict: Verdict) -> list[str]:
    ungated = verdict.policy.rules and not verdict.analysis_of(found).gates(found.metric)
    notes = [
        numbers.counts_text(found),
        numbers.structure_text(found),
        "not gated" if ungated else "",
    ]
    return [
        _name(found, verdict),
        numbers.figure_and_bounds(found),
        " · ".join(filter(None, notes)),
    ]


def _name(found: Estimate, verdict: Verdict) -> str:
    suite = verdict.analysis_of(found).suite.title if len(verdict.analyses) > 1 else None
    return " ".join(map(_code, filter(None, [suite, found.metric.name, found.scope])))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    shown = [header, ["---"] * len(header), *rows[:_MOST_ROWS]]
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in shown]
    rest = [f"\n{len(rows) - _MOST_ROWS:,} more are in the JSON report."] * (len(rows) > _MOST_ROWS)
    return "\n".join(lines + rest)


def _code(text: str) -> str:
    """In a code span nothing is markup, a link or a mention."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{printable(text)}{padding}{fence}"


def _text(sentence: str) -> str:
    """A sentence that quotes users' text: each word that could be markup becomes code."""
    harmless = re.compile(
        r"\(?[^\W_]+([,_/'-][^\W_]+|\.\d+)*%?\)?[.,:;]?|\[[\d.]+%,|[\d.]+%\][).:]*"
    )

    def shown(found: re.Match[str]) -> str:
        if found[1]:
            return _code(found[1]) + found[2]
        return found[0] if harmless.fullmatch(found[0]) else _code(found[0])

    return re.sub(r"`([^`]+)`([.,:;]?)(?!\S)|\S+", shown, printable(sentence).strip())
