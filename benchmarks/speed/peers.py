"""Beside the oloproof tool, pydantic-evals and bare pytest."""

import re
import statistics
from argparse import Namespace
from functools import partial
from pathlib import Path

import yaml
from timing import COMMAND, GATE, PYTEST, medians, row, table, timed
from workload import EMPTY, INLINE, MARKED, PYDANTIC_EVALS, Workload

_STEPS = ("cold", "second run", "gate", "inspect --failures", "compare")
_BARE = (*PYTEST, "-p", "no:oloproof")


def _steps(workload: Workload, scratch: Path, run: tuple[str, ...], tool: str) -> dict[str, float]:
    folder = workload.suite_file(scratch)

    def run_id(output: str) -> str:
        return re.findall(r"\brun_\w{12,}", output)[0]

    cold = timed(folder, *run)
    first = run_id(cold.output)
    timings = [
        cold,
        timed(folder, *run),
        timed(folder, tool, "gate", first),
        timed(folder, tool, "inspect", first, "--failures"),
    ]
    workload.improve(folder)
    second = run_id(timed(folder, *run).output)
    timings.append(timed(folder, tool, "compare", second, first, "--policy", "compare.yaml"))
    return {step: timing.seconds for step, timing in zip(_STEPS, timings, strict=True)}


def oloproof(options: Namespace, scratch: Path) -> None:
    def both(cases: int) -> dict[str, float]:
        ours = _steps(Workload(cases), scratch, GATE, COMMAND)
        theirs = _steps(Workload(cases), scratch, (options.oloproof, "run"), options.oloproof)
        return ours | {f"their {step}": seconds for step, seconds in theirs.items()}

    both(2)  # compiles each side's bytecode
    table("Beside the oloproof tool", ["Step", "Cases", "Ours (s)", "Theirs (s)", "Times faster"])
    for cases in options.sizes:
        found = medians(options.rounds, partial(both, cases))
        for step in _STEPS:
            theirs = found[f"their {step}"]
            row(step, f"{cases:,}", found[step], theirs, f"{theirs / found[step]:.1f}")


def real_projects(options: Namespace, scratch: Path) -> None:
    if not (options.oloproof and options.with_plugins):
        return
    rows = {
        "six plugins, 1,000 cases": (Workload(1000), options.with_plugins),
        "six plugins, 10,000 cases": (Workload(10_000), options.with_plugins),
        "5,000 outputs of 20 KB, prose": (Workload(5000, reply_bytes=20_000, prose=True), GATE[0]),
        "5,000 outputs of 20 KB, hex": (Workload(5000, reply_bytes=20_000), GATE[0]),
    }

    def both(workload: Workload, pytest: str) -> dict[str, float]:
        ours, theirs = workload.suite_file(scratch), workload.suite_file(scratch)
        return {
            "ours": timed(ours, pytest, *GATE[1:]).seconds,
            "theirs": timed(theirs, options.oloproof, "run").seconds,
            "our store": _stored_megabytes(ours),
            "their store": _stored_megabytes(theirs),
        }

    both(Workload(2), options.with_plugins)
    header = ["Work", "Ours (s)", "Theirs (s)", "Times faster", "Our store (MB)", "Theirs (MB)"]
    table("Beside the oloproof tool, with plugins or long outputs", header)
    for name, given in rows.items():
        ours, theirs, *stores = medians(options.rounds, partial(both, *given)).values()
        row(name, ours, theirs, f"{theirs / ours:.1f}", *stores)


def _stored_megabytes(folder: Path) -> float:
    files = filter(Path.is_file, (folder / ".oloproof").rglob("*"))
    return sum(file.stat().st_size for file in files) / 1e6


def pydantic_evals(options: Namespace, scratch: Path) -> None:
    def both(cases: int) -> dict[str, float]:
        folder = Workload(cases).suite_file(scratch)
        (folder / "main.py").write_text(PYDANTIC_EVALS)
        theirs = timed(folder, options.pydantic_evals, "main.py", expect=[0])
        return {"ours": timed(folder, *GATE).seconds, "theirs": theirs.seconds}

    both(2)
    table("Beside pydantic-evals, cold", ["Cases", "Ours (s)", "Theirs (s)", "Times faster"])
    for cases in options.sizes:
        ours, theirs = medians(options.rounds, partial(both, cases)).values()
        row(f"{cases:,}", ours, theirs, f"{theirs / ours:.1f}")


def inline(options: Namespace, scratch: Path) -> None:
    def all_three(cases: int) -> dict[str, float]:
        workload = Workload(cases)
        empty = workload.test_file(scratch, EMPTY.format(cases=cases))
        return {
            "bare": timed(empty, *_BARE).seconds,
            "data set on a test": timed(workload.test_file(scratch, INLINE), *GATE).seconds,
            "marked test": timed(workload.test_file(scratch, MARKED), *GATE).seconds,
        }

    all_three(2)
    table("Inline suites", ["Interface", "Cases", "Ours (s)", "Empty tests (s)", "Ratio"])
    for cases in options.sizes:
        found = medians(options.rounds, partial(all_three, cases))
        bare = found.pop("bare")
        for interface, seconds in found.items():
            row(interface, f"{cases:,}", seconds, bare, seconds / bare)


def unused(options: Namespace, scratch: Path) -> None:
    folder = Workload(1).test_file(scratch, EMPTY.format(cases=18))
    timed(folder, *PYTEST, "--oloproof-json=report.json")  # so that there is a store
    pairs = [(timed(folder, *PYTEST).seconds, timed(folder, *_BARE).seconds) for _ in range(60)]
    table("Installed but unused, beside a store", ["Without (s)", "Added (ms)"])
    added = statistics.median(with_it - without for with_it, without in pairs)
    row(statistics.median(without for _, without in pairs), f"{added * 1000:.1f}")


def spider(options: Namespace, scratch: Path) -> None:
    data = Path(options.spider).absolute()
    grader = {"type": "sql_result", "criterion": "right", "field": "sql", "undecided": "bad"}
    suite = {
        "dataset": str(data / "cases.jsonl"),
        "system": {"recorded": str(data / "predictions" / "dail-gpt4.jsonl")},
        "evaluators": [grader | {"database": f"sqlite:///{data}/db/{{input.db_id}}.sqlite"}],
    }
    policy = {
        "cluster_weighting": "group",
        "rules": [{"id": "floor", "metric": "right", "min": 0.7}],
    }

    def both() -> dict[str, float]:
        folder = Workload(1).suite_file(scratch, **suite)
        (folder / "release.yaml").write_text(yaml.safe_dump(policy))
        empty = Workload(1).test_file(scratch, EMPTY.format(cases=972))
        return {"ours": timed(folder, *GATE).seconds, "bare": timed(empty, *_BARE).seconds}

    both()
    ours, bare = medians(options.rounds, both).values()
    table("Grading 972 Spider questions", ["Ours (s)", "Empty tests (s)", "Ratio"])
    row(ours, bare, ours / bare)
