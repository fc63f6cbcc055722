"""What early stopping saves and risks, measured through the gate itself.

    python benchmarks/stopping.py [--runs 1000] [--real 3]

Each simulated run is a fresh suite of 2,000 pass/fail cases under a floor of 0.80, stopped by the
plugin's own EarlyStopping and decided by its gate. `--real` also runs pytest on a system that
counts its calls. Exits with 1 if a target is missed.
"""

import argparse
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.gate.verdict import Verdict, decide
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.judgment import PASSED, Judgment
from pytest_oloproof.model.run import Execution, Result, Run, SuiteRun
from pytest_oloproof.running.stopping import EarlyStopping, with_looks

CASES, FLOOR = 2000, 0.80
MOST_CALLS = {0.95: 100, 0.90: 220}
POLICY = {"early_stopping": True, "rules": [{"id": "floor", "metric": "right", "min": FLOOR}]}
APP = """
def answer(given):
    with open("calls", "a") as log:
        log.write(".")
    return given[1]
"""


def simulated(plan: SuiteRun, policy: Policy, rate: float, draw: random.Random) -> tuple[int, bool]:
    """The calls made, and whether the release was allowed."""

    def verdict(suites: list[SuiteRun]) -> Verdict:
        return decide(Run("", "", "", None, "finished", tuple(suites)), policy, None, {})

    stop, results = EarlyStopping({plan.key: plan}, verdict), []
    for case_id in plan.order:
        if not stop.admits(plan.key, case_id):
            break
        judgment = PASSED if draw.random() < rate else Judgment(False)
        results.append(Result(case_id, 0, Execution(), {"right": judgment}))
        stop.heard(plan.key, results[-1])
    ended = replace(plan, results=tuple(results), stopped_after=stop.stopped_after.get(plan.key))
    return len(results), verdict([ended]).exit_code == 0


def real(rate: float, draw: random.Random) -> tuple[int, bool]:
    # Each input is different, since copies of one would count as a single piece of evidence.
    rows = ({"input": [n, draw.random() < rate], "expected": True} for n in range(CASES))
    suite = {
        "project": "bench",
        "dataset": "cases.jsonl",
        "system": {"name": "echo", "callable": "app:answer"},
        "evaluators": [{"type": "exact_match", "criterion": "right"}],
    }
    calls, report = run_project(suite, POLICY, rows, APP)
    return calls, report["gate"]["exit_code"] == 0


def run_project(suite: dict, policy: dict, rows: Iterable[dict], app: str) -> tuple[int, dict]:
    """Runs pytest, and returns the calls that the app logged and the JSON report."""
    files = {
        "cases.jsonl": "\n".join(map(json.dumps, rows)),
        "app.py": app,
        "oloproof.yaml": json.dumps(suite),
        "release.yaml": json.dumps(policy),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        command = [sys.executable, "-m", "pytest_oloproof", "run", "-q", "--json"]
        done = subprocess.run(command, cwd=folder, capture_output=True)
        return len(Path(folder, "calls").read_text()), json.loads(done.stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="simulated, for each true rate")
    parser.add_argument("--real", type=int, default=0, help="pytest runs, for each true rate")
    options = parser.parse_args()
    cases = tuple(Case(id=str(number)) for number in range(CASES))
    plan = with_looks(SuiteRun("bench", "", cases, (Criterion("right", {"type": "x"}),)), "")
    policy, missed = Policy.model_validate(POLICY), False
    print("| True rate | Mean calls | PASS % | Calls in real runs |\n|---|---|---|---|")
    for rate in (*MOST_CALLS, FLOOR):
        draw = random.Random(f"{rate}")
        runs = [simulated(plan, policy, rate, draw) for _ in range(options.runs)]
        calls, passes = map(statistics.fmean, zip(*runs, strict=True))
        counted = (real(rate, draw) for _ in range(options.real))
        shown = ", ".join(f"{n} {'ALLOW' if allowed else 'BLOCK'}" for n, allowed in counted)
        print(f"| {rate:.2f} | {calls:,.0f} | {passes * 100:.1f} | {shown} |", flush=True)
        if rate == FLOOR:
            missed |= passes > 0.025 + 2 * math.sqrt(0.025 * 0.975 / options.runs)
        else:
            missed |= calls > MOST_CALLS[rate]
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
