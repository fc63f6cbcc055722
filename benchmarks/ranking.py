"""How often the leaderboard is wrong, and what dropping the losers saves.

    python benchmarks/ranking.py [--runs 200] [--real 3]

Simulated runs go through the plugin's own early stopping and gate. A run errs if it rules out a
truly best system, or if any difference that it shows misses the true one. Systems pass cases
independently, which makes their differences as noisy as real systems' are likely to be. `--real`
runs pytest on six systems that count their calls. Exits with 1 if a target is missed.
"""

import argparse
import random
import sys
from dataclasses import replace

from stopping import run_project

from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.gate.verdict import Verdict, decide
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.judgment import PASSED, Judgment
from pytest_oloproof.model.run import Execution, Result, Run, SuiteRun
from pytest_oloproof.running.stopping import EarlyStopping, with_looks

SCENARIOS = [  # true rates, cases, early stopping
    ((0.8, 0.8), 1000, False),
    ((0.8,) * 6, 200, False),
    ((0.8, 0.8), 500, True),
    ((0.8, 0.8, 0.8, 0.6), 200, True),
    ((0.81, 0.8, 0.8), 200, True),
]
SIX, CASES = (0.90, 0.88, 0.80, 0.75, 0.70, 0.60), 2000
POLICY = {"early_stopping": True, "rules": [{"id": "floor", "metric": "right", "min": 0.5}]}
APP = """
import random

def answer(given, rate, seed):
    with open("calls", "a") as log:
        log.write(".")
    return random.Random(f"{given} {rate} {seed}").random() < rate
"""


def simulate(rates: tuple[float, ...], size: int, stops: bool, draw: random.Random) -> Verdict:
    policy = Policy.model_validate(POLICY)

    def verdict(suites: list[SuiteRun]) -> Verdict:
        return decide(Run("", "", "", None, "finished", tuple(suites)), policy, None, {})

    cases = tuple(Case(id=str(number), input=number) for number in range(size))
    suite = SuiteRun("bench", "", cases, (Criterion("right", {"type": "x"}),))
    suite = with_looks(suite, "") if stops else suite
    systems = [replace(suite, system_name=str(number)) for number in range(len(rates))]
    stop = EarlyStopping({each.key: each for each in systems}, verdict)
    results: dict[object, list[Result]] = {each.key: [] for each in systems}
    for case_id in suite.order or [case.id for case in cases]:
        for system, rate in zip(systems, rates, strict=True):
            if stop.admits(system.key, case_id):
                judgment = PASSED if draw.random() < rate else Judgment(False)
                results[system.key].append(Result(case_id, 0, Execution(), {"right": judgment}))
                stop.heard(system.key, results[system.key][-1])
    stops_at = stop.stopped_after.get
    return verdict(
        [replace(s, results=tuple(results[s.key]), stopped_after=stops_at(s.key)) for s in systems]
    )


def find_errors(verdict: Verdict, rates: tuple[float, ...]) -> tuple[bool, bool]:
    """Whether a best system was ruled out, and whether any claim at all was wrong."""
    [ranking] = verdict.rankings
    truths = [(each, rates[int(each.estimate.system or 0)]) for each in ranking.standings]
    ruled_out = any(rate == max(rates) and not each.could_be_best for each, rate in truths)
    shown = [(each.difference.interval, rate) for each, rate in truths if each.difference]
    missed = any(not found.lower <= rate - truths[0][1] <= found.upper for found, rate in shown)
    return ruled_out, ruled_out or missed


def run_six_systems(seed: int) -> tuple[int, list[str]]:
    """The calls made, and the systems that could be the best."""
    systems = [
        {"name": f"p{rate}", "callable": "app:answer", "config": {"rate": rate, "seed": seed}}
        for rate in SIX
    ]
    evaluators = [{"type": "exact_match", "criterion": "right"}]
    suite = {"project": "b", "dataset": "cases.jsonl", "systems": systems, "evaluators": evaluators}
    rows = ({"id": number, "input": number, "expected": True} for number in range(CASES))
    calls, report = run_project(suite, POLICY, rows, APP)
    return calls, [each["system"] for each in report["ranking"] if each["could_be_best"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="simulated, for each scenario")
    parser.add_argument("--real", type=int, default=0, help="pytest runs of six systems")
    options, missed = parser.parse_args(), False
    for seed in range(options.real):
        calls, best = run_six_systems(seed)
        print(f"{calls:,} of {CASES * len(SIX):,} calls; could be the best: {best}", flush=True)
        missed |= 2 * calls > CASES * len(SIX)
    print("True rates | Cases | Early stopping | Runs | A best one ruled out | Any claim wrong")
    for rates, size, stops in SCENARIOS if options.runs else ():
        draw = random.Random(f"{rates} {size}")
        # Two tied systems and one look come nearest to the limit, and are quick to simulate.
        count = options.runs * (10 if len(rates) == 2 and not stops else 1)
        runs = [find_errors(simulate(rates, size, stops, draw), rates) for _ in range(count)]
        ruled_out, wrong = (sum(each) / count for each in zip(*runs, strict=True))
        shown = ", ".join(f"{rate:.2f}" for rate in rates), size, "yes" if stops else "no"
        print(*shown, count, f"{ruled_out:.1%}", f"{wrong:.1%}", sep=" | ", flush=True)
        # Two standard errors allow for the simulation's own noise.
        missed |= wrong > 0.05 + 2 * (0.05 * 0.95 / count) ** 0.5
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
