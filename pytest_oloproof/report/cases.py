"""Single cases, for a terminal and as JSON data. This needs no statistics, so it loads none."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.run import Execution, Result, SuiteRun
from pytest_oloproof.report.lines import Line, Style
from pytest_oloproof.report.transcript import (
    SplitValue,
    Step,
    is_about_calls,
    list_measures,
    read_trace,
    read_value,
    turn_steps,
    value_text,
)

_STYLES: dict[str, Style] = {"passed": "green", "missed": "red"}
_ROWS_SHOWN, _TURNS_SHOWN = 10, 50
_RESULT_WIDTH = 200  # of a tool's result, and of a system prompt
_INDENT = " " * 10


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
    yield from _value_lines("input", read_value(case.input))
    if case.expected is not None:
        yield from _labelled_lines("expected", case.expected)
    if case.metadata:
        yield from _labelled_lines("metadata", case.metadata)


def output_lines(result: Result) -> Iterator[Line]:
    execution = result.execution
    if execution.error is None:
        yield from _value_lines("output", read_value(execution.output, result.judgments))
    else:
        yield from _labelled_lines("error", execution.error)
    yield from _labelled_lines("call", " · ".join([*list_measures(execution), result.origin]))


def trace_lines(result: Result) -> Iterator[Line]:
    if trace := read_trace(result.execution.trace, result.judgments, prompts=True):
        yield from _step_lines("trace", trace.steps)
        if trace.lacks_prompts:
            yield Line(f"{_INDENT}Only the replies are kept: prompts and tool results are not.")


def group_lines(suite: SuiteRun, case: Case, replicate: int) -> Iterator[Line]:
    """The cases of the case's group in order, up to itself: in a conversation, its turns."""
    group = [each for each in suite.cases if each.unit == case.unit]
    results = {each.case_id: each for each in suite.results if each.replicate == replicate}
    steps: list[Step] = []
    is_right_so_far = True
    for turn in group[: group.index(case) + 1][-_TURNS_SHOWN:]:
        if result := results.get(turn.id):
            steps += turn_steps(turn.input, result.execution)
            if is_right_so_far and result.outcome in ("missed", "errored"):
                steps[-1].wrong, is_right_so_far = f"{turn.id} {result.outcome}", False
    if len(steps) > 2:
        yield from _step_lines("group", steps)


def judgment_lines(criterion: Criterion, judgment: Judgment) -> Iterator[Line]:
    word = word_for(judgment)
    yield Line(f"{criterion.name}: {word}", _STYLES.get(word, "yellow"))
    yield from (Line(f"  {line}") for line in judgment.explanation.splitlines())
    if (details := judgment.details) is None or is_about_calls(judgment):
        return
    if criterion.details_view == "tables" and isinstance(details, dict):
        for side in filter(details.get, ("output", "expected")):
            yield from _table_lines(side, details[side])
    else:
        yield from _labelled_lines("  details", details)


def _value_lines(label: str, value: SplitValue) -> Iterator[Line]:
    if value.rest is not None or not value.transcript:
        yield from _labelled_lines(label, value.rest)
        label = ""
    if value.transcript:
        yield from _step_lines(label, value.transcript.steps)


def _step_lines(label: str, steps: list[Step]) -> Iterator[Line]:
    for step in steps:
        texts = [step.text if step.tool is None else f"{step.tool}({step.text})"]
        if step.role == "system":
            texts = [_shorten(step.text)]
        if step.result is not None:
            texts.append(f"-> {_shorten(step.result)}")
        texts += [step.error or "", f"({step.measures})" if step.measures else ""]
        lines = [line for text in texts for line in text.splitlines()] or [""]
        for number, line in enumerate(lines):
            text = f"{label:<10}{'' if number else step.role:<9} {line}"
            yield Line(text.rstrip(), "red" if step.wrong else "")
            label = ""
        if step.wrong:
            yield Line(f"{_INDENT * 2}^ first wrong step. {step.wrong}", "red")


def _shorten(text: str) -> str:
    line = " ".join(text.split())
    if (more := len(line) - _RESULT_WIDTH) <= 0:
        return line
    return f"{line[:_RESULT_WIDTH]}… [{more:,} more characters in --json]"


def _labelled_lines(label: str, value: Any) -> Iterator[Line]:
    text = value_text(value)
    if len(text) > 70 and not isinstance(value, str):
        text = json.dumps(value, ensure_ascii=False, indent=2)
    for number, line in enumerate(text.splitlines() or [""]):
        yield Line(f"{'' if number else label:<10}{line}")


def _table_lines(side: str, table: dict[str, Any]) -> Iterator[Line]:
    size = table["error"] or f"{table['total']:,} row{'s' * (table['total'] != 1)}"
    yield Line(f"  {side}: {size}")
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
