"""Single cases, for a terminal and as JSON data. This needs no statistics, so it loads none."""

import json
from collections.abc import Iterator
from typing import Any

from pytest_oloproof.model.case import Case
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.run import Result, SuiteRun
from pytest_oloproof.report.lines import Line, Style

_STYLES: dict[str, Style] = {"passed": "green", "missed": "red"}
_ROWS_SHOWN = 10


def word_for(judgment: Judgment) -> str:
    if judgment.status != "observed":
        return judgment.status
    if judgment.score is not None:
        return f"{judgment.score:.4g}"
    return "passed" if judgment.passed else "missed"


def case_data(suite: SuiteRun, case: Case) -> dict[str, Any]:
    return {
        "suite": suite.name,
        "id": case.id,
        "group_id": case.group_id,
        "input": case.input,
        "expected": case.expected,
        "metadata": case.metadata,
    }


def result_data(result: Result) -> dict[str, Any]:
    judgments = {
        name: {key: getattr(judgment, key) for key in Judgment.__slots__}
        for name, judgment in result.judgments.items()
    }
    about = {"replicate": result.replicate, "outcome": result.outcome, "origin": result.origin}
    return about | result.execution._asdict() | {"judgments": judgments}


def title(suite: SuiteRun, case: Case, result: Result) -> str:
    replicate = f", replicate {result.replicate}" if suite.replicates > 1 else ""
    return f"{case.id}{f' in {case.group_id}' if case.group_id else ''}{replicate}"


def failure_lines(result: Result) -> Iterator[Line]:
    if (error := result.execution.error) is not None:
        yield Line("  " + error.partition("\n")[0])
        return
    for name, judgment in result.judgments.items():
        if judgment.passed is False or judgment.status in ("missing", "pending"):
            why = judgment.explanation.partition("\n")[0]
            yield Line(f"  {name} {word_for(judgment)}{f': {why}' if why else ''}")


def case_lines(case: Case) -> Iterator[Line]:
    yield from _value("input", case.input)
    yield from _value("expected", case.expected)
    if case.metadata:
        yield from _value("metadata", case.metadata)


def output_lines(result: Result) -> Iterator[Line]:
    execution = result.execution
    if execution.error is None:
        yield from _value("output", execution.output)
    else:
        yield from _value("error", execution.error)
    measures = [
        template.format(number)
        for number, template in (
            (execution.latency_ms, "{:,.1f} ms"),
            (execution.input_tokens, "{:,} tokens in"),
            (execution.output_tokens, "{:,} tokens out"),
            (execution.cost_usd, "${:.6f}"),
        )
        if number is not None
    ]
    yield from _value("call", " · ".join([*measures, result.origin]))


def judgment_lines(name: str, judgment: Judgment) -> Iterator[Line]:
    word = word_for(judgment)
    yield Line(f"{name}: {word}", _STYLES.get(word, "yellow"))
    yield from (Line(f"  {line}") for line in judgment.explanation.splitlines())
    details = judgment.details
    if isinstance(details, dict) and details.get("kind") == "tables":
        for side in filter(details.get, ("output", "expected")):
            yield from _table(side, details[side])


def _value(label: str, value: Any) -> Iterator[Line]:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) > 70 and not isinstance(value, str):
        text = json.dumps(value, ensure_ascii=False, indent=2)
    for number, line in enumerate(text.splitlines() or [""]):
        yield Line(f"{'' if number else label:<10}{line}")


def _table(side: str, table: dict[str, Any]) -> Iterator[Line]:
    yield Line(f"  {side}: {table['error'] or format(table['total'], ',') + ' rows'}")
    marks = {tuple(mark) for mark in table["marks"]}
    rows = [
        [
            f"{'NULL' if cell is None else cell}{'*' * ((r, c) in marks)}"
            for c, cell in enumerate(row)
        ]
        for r, row in enumerate(table["rows"][:_ROWS_SHOWN])
    ]
    widths = [max(map(len, column)) for column in zip(table["columns"], *rows, strict=True)]
    for row in [table["columns"], *rows] if rows else ():
        yield Line("    " + "  ".join(map(str.ljust, row, widths)).rstrip())
