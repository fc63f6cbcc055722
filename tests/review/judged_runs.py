"""Runs graded by a model judge, with people who know the truth, for deciding in-process."""

from dataclasses import replace

import made_runs

from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.gate.verdict import decide
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.run import Execution, Result, SuiteRun
from pytest_oloproof.review.session import Review
from pytest_oloproof.store.project import Project

JUDGE = Criterion("right", {"type": "rubric_judge", "model": "one"}, is_model_judge=True)
# What the judge says, and the truth: G and B are right, P is a false pass and F a false fail.
LETTERS = {
    "G": (True, True),
    "B": (False, False),
    "P": (True, False),
    "F": (False, True),
    "m": (None, True),
}


def judged(outputs, version=lambda _: 1, group=lambda _: None, replicates=1, **fields):
    """`outputs` are letters, or pairs of the judge's and people's values."""
    cases, results = [], []
    for cell, each in enumerate(outputs):
        number, replicate = divmod(cell, replicates)
        said, truth = LETTERS[each] if isinstance(each, str) else each
        if not replicate:
            side = {"side": ("even", "odd")[number % 2]}
            cases.append(Case(id=f"c{number}", input=number, group_id=group(number), metadata=side))
        judgment = Judgment(said) if isinstance(said, bool) else Judgment(score=said)
        judgments = {"right": Judgment.missing("lost") if said is None else judgment}
        output = {"truth": truth, "version": version(number), "replicate": replicate}
        results.append(Result(f"c{number}", replicate, Execution(output), judgments))
    suite = SuiteRun("demo", "oloproof.yaml", tuple(cases), (JUDGE,), replicates)
    return replace(suite, results=tuple(results), **fields)


class People:
    """Rates runs truthfully, through the same calls as the `review` command."""

    def __init__(self, folder):
        self.project = Project(folder)

    def review(self, *suites):
        return Review(self.project, made_runs.run(*suites), "ann")

    def rate(self, suite, size, stop_after=None):
        """Returns the entries that were asked for."""
        review = self.review(*(suite if isinstance(suite, list) else [suite]))
        asked = [each for each in review.sample(size) if not each.is_sampled]
        for entry in asked[:stop_after]:
            review.rate(entry, entry.result.execution.output["truth"], sample=size)
        return asked

    def import_labels(self, suite, numbers):
        words = {f"c{n}": suite.results[n].execution.output["truth"] for n in numbers}
        return self.review(suite).sampler.import_labels(words)

    def verdict(self, suite, *rules, baseline=None, **keys):
        run = made_runs.run(*(suite if isinstance(suite, list) else [suite]))
        policy = Policy.model_validate({"rules": rules, **keys})
        baseline = baseline and made_runs.run(baseline, name="run_old")
        return decide(run, policy, baseline, self.project.ratings(run.suites))

    def decision(self, suite, rule, **keys):
        [decision] = self.verdict(suite, rule, **keys).decisions
        return decision
