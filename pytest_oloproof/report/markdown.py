"""The report for a pull request or a CI job summary."""

import json
import re
import string
from collections.abc import Iterator, Sequence

from pytest_oloproof.errors import listing
from pytest_oloproof.gate.estimate import Estimate
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.model.run import Result
from pytest_oloproof.model.values import printable
from pytest_oloproof.report import numbers
from pytest_oloproof.report.advice import advice, problems, remarks
from pytest_oloproof.report.changes import BrokenCase, find_broken_cases, flip_words
from pytest_oloproof.report.leaderboard import caption, leaderboards
from pytest_oloproof.report.reasons import explain
from pytest_oloproof.report.usage import usage_lines

_MARKS = {"PASS": "✅", "FAIL": "❌", "INSUFFICIENT_EVIDENCE": "❔", "MANUAL_REVIEW": "👀"}
_MOST_BYTES = 60_000  # GitHub refuses a comment of over 65,536 characters
_MOST_ROWS = 200
_MOST_CASES = 20
_EXCERPT = 400  # characters of one input or output
_CUT = "The rest does not fit in a comment. The HTML and JSON reports have it all."
# A cut between two of these could leave part of a credential, which redaction would not know.
_TOKEN_CHARACTERS = string.ascii_letters + string.digits + "_+/=.~%-"


def markdown_report(verdict: Verdict) -> str:
    body = "\n\n".join(filter(None, _blocks(verdict)))
    if len(encoded := body.encode()) > _MOST_BYTES:
        whole_lines = encoded[:_MOST_BYTES].rpartition(b"\n")[0]
        body = f"{whole_lines.decode().rstrip()}\n\n{_CUT}"
    usage = (_text(part) for line in usage_lines(verdict.run) for part in line.split(" · "))
    return f"{body}\n\n{' · '.join([f'Run {_code(verdict.run.id)}', *usage])}\n"


def _blocks(verdict: Verdict) -> Iterator[str | None]:
    gate = f"Gate: {verdict.action} (exit {verdict.exit_code})"
    yield f"## {gate if verdict.policy.rules else 'Results'}"
    yield from (f"> {_text(problem)}" for problem in problems(verdict))
    yield _table(
        ["Rule", "Metric", "Found", "Needs", "State", "Reason"],
        [
            [
                _code(numbers.decision_title(each)),
                _name(each.estimate, verdict),
                numbers.finding(each),
                numbers.requirement(each.rule, each.estimate),
                f"{_MARKS[each.state]} {each.state}",
                ", ".join(map(_code, each.reasons)),
            ]
            for each in verdict.decisions
        ],
    )
    undecided = (each for each in verdict.decisions if each.state != "PASS")
    yield "\n".join(
        f"- {_code(numbers.decision_title(each))}: "
        + _text(f"{explain(each)} {advice(each, verdict)}")
        for each in undecided
    )
    if broken := find_broken_cases(verdict):
        yield f"### Cases that got worse ({len(broken):,})"
        yield "\n".join(line for each in broken[:_MOST_CASES] for line in _case(each, verdict))
        if len(broken) > _MOST_CASES:
            yield f"{len(broken) - _MOST_CASES:,} more are in the HTML report."
    for board in leaderboards(verdict):
        yield f"### {_text(board.title)}"
        rows = [[_code(str(system)), *map(str, cells)] for system, *cells in board.rows]
        yield _table(board.columns, rows)
    yield caption(verdict) if verdict.rankings else None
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
            for word, ids in zip(
                flip_words(analysis, name), (flips.fixed, flips.broken), strict=True
            )
            if ids
        )
        for table in analysis.report_tables:
            yield f"### {owner}{_text(table.title)}"
            cells = [[_text(numbers.cell_text(cell)) for cell in row] for row in table.rows]
            yield _table(list(map(_text, table.columns)), cells)
    yield from map(_text, remarks(verdict))


def _case(broken: BrokenCase, verdict: Verdict) -> Iterator[str]:
    analysis, case, criteria, rival, before, now = broken
    owner = f" of {_code(analysis.suite.title)}" if len(verdict.analyses) > 1 else ""
    edited = (
        ", which was edited," if analysis.pairing and case.id in analysis.pairing.changed else ""
    )
    yield f"- {_code(case.id)}{owner}{edited} on {', '.join(map(_code, criteria))}"
    old, new = _output(before), _output(now)
    # Long outputs are shown from shortly before the place where they part.
    common = next((at for at, char in enumerate(old) if new[at : at + 1] != char), len(old))
    start = common - _EXCERPT // 4 if old != new and common > _EXCERPT * 3 // 4 else 0
    judgments = now.judgments if now else {}
    parts = [
        ("Input", _excerpt(_as_line(case.input))),
        (f"With {_code(rival)}" if rival else "Before", _excerpt(old, start)),
        ("Now", _excerpt(new, start)),
        *(("Why", _excerpt(judgments[name].explanation)) for name in criteria if name in judgments),
    ]
    yield from (f"  - {label}: {_code(text)}" for label, text in parts if text)


def _output(result: Result | None) -> str:
    if result and result.execution.error is not None:
        return f"The call failed: {result.execution.error}"
    return _as_line(result and result.execution.output)


def _as_line(value: object) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def _excerpt(text: str, start: int = 0) -> str:
    shown = text[start : start + _EXCERPT]
    if start + _EXCERPT < len(text):
        shown = shown.rstrip(_TOKEN_CHARACTERS) + "…"
    return "…" + shown.lstrip(_TOKEN_CHARACTERS) if start else shown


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
