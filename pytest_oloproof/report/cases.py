"""Single cases, for a terminal and as JSON data. This needs no statistics, so it loads none."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.run import Execution, Result, SuiteRun
from pytest_oloproof.model.trace import ModelRequest
from pytest_oloproof.model.values import excerpt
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
        "system": suite.system_name,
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
    call = {key: getattr(result.execution, key) for key in Execution._fields if key != "trace"}
    return about | call | {"judgments": judgments}


def trace_data(result: Result) -> dict[str, Any]:
    return {"trace": list(map(asdict, result.execution.trace))}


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
    yield from _labelled_lines("input", case.input)
    yield from _labelled_lines("expected", case.expected)
    if case.metadata:
        yield from _labelled_lines("metadata", case.metadata)


def output_lines(result: Result) -> Iterator[Line]:
    execution = result.execution
    if execution.error is None:
        yield from _labelled_lines("output", execution.output)
    else:
        yield from _labelled_lines("error", execution.error)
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
    yield from _labelled_lines("call", " · ".join([*measures, result.origin]))


def trace_lines(result: Result) -> Iterator[Line]:
    """Two lines for each model request: what it took, and what came back."""
    steps = enumerate(result.execution.trace, start=1)
    if text := "\n".join(f"{number}. {_request_text(each)}" for number, each in steps):
        yield from _labelled_lines("trace", text)


def _request_text(request: ModelRequest) -> str:
    facts = [f"{request.model or 'a model'} at {request.host}", f"{request.latency_ms:,.0f} ms"]
    if usage := request.usage:
        facts.append(f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out")
    facts.append("replayed" if request.replayed else "sent")
    answers = [f"error: {excerpt(request.error)}"] if request.error else []
    if reply := request.reply:
        answers += [excerpt(reply.text)] if reply.text else []
        answers += [f"{call.name}({excerpt(call.arguments, 40)})" for call in reply.tool_calls]
    return " · ".join(facts) + (f"\n   {', '.join(answers)}" if answers else "")


def judgment_lines(criterion: Criterion, judgment: Judgment) -> Iterator[Line]:
    word = word_for(judgment)
    yield Line(f"{criterion.name}: {word}", _STYLES.get(word, "yellow"))
    yield from (Line(f"  {line}") for line in judgment.explanation.splitlines())
    if (details := judgment.details) is None:
        return
    if criterion.details_view == "tables" and isinstance(details, dict):
        for side in filter(details.get, ("output", "expected")):
            yield from _table_lines(side, details[side])
    else:
        yield from _labelled_lines("  details", details)


def _labelled_lines(label: str, value: Any) -> Iterator[Line]:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) > 70 and not isinstance(value, str):
        text = json.dumps(value, ensure_ascii=False, indent=2)
    for number, line in enumerate(text.splitlines() or [""]):
        yield Line(f"{'' if number else label:<10}{line}")


def _table_lines(side: str, table: dict[str, Any]) -> Iterator[Line]:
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
