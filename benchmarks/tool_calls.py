"""Time `tool_calls` against agentevals, on the same transcripts and with the same verdicts.

    pip install agentevals==0.0.9
    python benchmarks/tool_calls.py ../shared/data/agents

Both ask whether an agent's calls include the expected ones. The time is CPU time for grading alone,
the best of several rounds. The exit code is 1 if a verdict differs, or if we are not twice as fast.
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pytest_oloproof import Case, ToolCalls
from pytest_oloproof.evaluators.judging import judge
from pytest_oloproof.model.run import Execution

ROUNDS = 7
Arguments = Literal["exact", "ignore"]
Grading = Callable[[], bool | None]


def read_rows(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def prepare_ours(arguments: Arguments, pairs: list[tuple[Any, Any]]) -> list[Grading]:
    evaluator = ToolCalls(
        field="messages", expected_field="tool_calls", match="includes", arguments=arguments
    )

    def grade(case: Case, execution: Execution) -> bool | None:
        return judge(evaluator, case, execution).passed

    return [partial(grade, Case(expected=wanted), Execution(output)) for output, wanted in pairs]


def prepare_agentevals(arguments: Arguments, pairs: list[tuple[Any, Any]]) -> list[Grading]:
    from agentevals.trajectory.match import create_trajectory_match_evaluator

    evaluator = create_trajectory_match_evaluator(
        trajectory_match_mode="superset", tool_args_match_mode=arguments
    )

    def as_messages(wanted: Any) -> list[Any]:
        calls = [
            {"function": {"name": call["name"], "arguments": json.dumps(call["arguments"])}}
            for call in wanted["tool_calls"]
        ]
        return [{"role": "assistant", "content": "", "tool_calls": calls}]

    def grade(messages: Any, reference: Any) -> bool:
        return bool(evaluator(outputs=messages, reference_outputs=reference)["score"])

    return [partial(grade, output["messages"], as_messages(wanted)) for output, wanted in pairs]


def measure(gradings: list[Grading]) -> tuple[list[bool | None], float]:
    """The verdicts, and the milliseconds that all of them take."""
    times = []
    for _ in range(ROUNDS):
        started = time.process_time()
        verdicts = [grade() for grade in gradings]
        times.append(time.process_time() - started)
    return verdicts, min(times) * 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds cases.jsonl and gpt-4o.jsonl")
    folder = parser.parse_args().folder
    os.environ["LANGSMITH_TRACING"] = "false"
    expected = {row["id"]: row["expected"] for row in read_rows(folder / "cases.jsonl")}
    pairs = [(row["output"], expected[row["id"]]) for row in read_rows(folder / "gpt-4o.jsonl")]
    holds = True
    modes: tuple[Arguments, ...] = "exact", "ignore"
    for arguments in modes:
        ours, our_ms = measure(prepare_ours(arguments, pairs))
        theirs, their_ms = measure(prepare_agentevals(arguments, pairs))
        print(
            f"arguments: {arguments}: {ours.count(True)} of {len(ours)} pass in {our_ms:.1f} ms; "
            f"agentevals passes {theirs.count(True)} in {their_ms:.1f} ms, "
            f"{their_ms / our_ms:.1f} times as long"
        )
        holds &= ours == theirs and 2 * our_ms <= their_ms
    return 0 if holds else 1


if __name__ == "__main__":
    raise SystemExit(main())
