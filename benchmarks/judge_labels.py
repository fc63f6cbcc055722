"""Measures what the way of sampling does to a judge's corrected interval.

python benchmarks/judge_labels.py growth            # enlarging a sample until the rule passes
python benchmarks/judge_labels.py recorded FILE     # a CSV with group_id, judge and human columns
"""

import csv
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from pytest_oloproof import stats
from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.gate.verdict import decide
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.run import Execution, Result, Run, SuiteRun
from pytest_oloproof.review.sampling import Sampler
from pytest_oloproof.store.project import Project

TRIALS = 1000


def gate_interval(trial, judge, people, groups):
    """With 200 labels. The rubric seeds the sample, so each trial has one."""
    criterion = Criterion("right", {"rubric_text": str(trial)}, is_model_judge=True)
    cases = tuple(Case(id=str(n), input=n, group_id=group) for n, group in enumerate(groups))
    results = tuple(
        Result(case.id, 0, Execution("text"), {"right": Judgment(bool(passed))})
        for case, passed in zip(cases, judge, strict=True)
    )
    suite = SuiteRun("suite", "oloproof.yaml", cases, (criterion,), results=results)
    run = Run("run", "", "", None, "finished", (suite,))
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        sampler = Sampler(project, run, "script")
        ids = [entry.case.id for entry in sampler.draw(200)]
        sampler.import_labels({name: people[int(name)] for name in ids})
        [found] = decide(run, Policy.without_rules(), None, project.ratings([suite])).metrics
    assert found.correction[:2] == ("sample", 200)
    return found.interval


@cache
def lower_bound(good, size, looks):
    """From a judge that passes all 300 cases, which leaves the labels to do all the work."""
    labels = np.r_[np.arange(size) < good, np.full(300 - size, np.nan)]
    evidence = stats.corrected_evidence(stats.LabelledSample(stats.Sample(np.ones(300)), labels))
    return evidence.interval(1 - 0.05 / looks).lower


def growth():
    """How often a true rate of 70% passes a floor of 70% at any of the sample's sizes."""
    good = (np.random.default_rng(0).random((20_000, 200)) < 0.7).cumsum(axis=1).tolist()
    for sizes in [200], [100, 200], [50, 100, 200], range(50, 201, 10):
        divided, undivided = (
            np.mean([any(lower_bound(g[n - 1], n, k) >= 0.7 for k, n in steps) for g in good])
            for steps in (list(enumerate(sizes, 1)), [(1, size) for size in sizes])
        )
        print(f"{list(sizes)}: {divided:.1%}, and {undivided:.1%} if the error is not divided")


def recorded(path):
    rows = list(csv.DictReader(Path(path).read_text().splitlines()))
    judge, people = ([row[name] == "1" for row in rows] for name in ("judge", "human"))
    groups, rate = [row["group_id"] for row in rows], np.mean(people)
    found = [gate_interval(trial, judge, people, groups) for trial in range(TRIALS)]
    held = np.mean([each.lower <= rate <= each.upper for each in found])
    distance = np.mean([rate - each.lower for each in found])
    print(f"holds {rate:.1%} in {held:.1%} of draws; the bound is {100 * distance:.1f} points down")


if __name__ == "__main__":
    {"growth": growth, "recorded": recorded}[sys.argv[1]](*sys.argv[2:])
