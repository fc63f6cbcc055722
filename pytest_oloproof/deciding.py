"""Gathering what the gate needs from a project. Every verdict, live or later, comes this way."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_oloproof.errors import ConfigError, OloproofError, listing
from pytest_oloproof.evaluators.judging import judge
from pytest_oloproof.evaluators.registry import rebuilt
from pytest_oloproof.gate.binding import bind
from pytest_oloproof.gate.pairing import counterpart, pair, require_enough
from pytest_oloproof.gate.verdict import Verdict, decide
from pytest_oloproof.policy import Policy
from pytest_oloproof.project import Project
from pytest_oloproof.results import Criterion, Run, SuiteRun


def verdict_of(project: Project, run: Run, policy: Policy, baseline: Run | None) -> Verdict:
    if baseline and run.suites:
        baseline = comparable(baseline, run.suites, policy, project.folder)
    suites = (*run.suites, *(baseline.suites if baseline else ()))
    return decide(run, policy, baseline, project.ratings(suites))


def verdict_as_run(project: Project, run: Run) -> Verdict:
    """Under the policy and the baseline that the run had, with today's ratings."""
    policy = Policy.model_validate(run.policy) if run.policy else Policy.without_rules()
    return verdict_of(project, run, policy, own_baseline(project, run))


def own_baseline(project: Project, run: Run) -> Run | None:
    stored = run.baseline_id and project.has_store and project.runs.has(run.baseline_id)
    return project.runs.load(run.baseline_id) if run.baseline_id and stored else None


def comparable(baseline: Run, suites: Sequence[SuiteRun], policy: Policy, folder: Path) -> Run:
    """The baseline, judged by today's evaluators. Raises where a rule needs what cannot be had."""
    comparisons = [each for each in bind(policy, suites) if each.rule.compares]
    aligned = {each.name: each for each in baseline.suites}
    for suite in suites:
        rules = [each for each in comparisons if each.suite is suite]
        if (theirs := counterpart(suite, suites, baseline)) is None:
            if rules:
                has = listing(aligned) or "none"
                raise ConfigError(f"it has no suite `{suite.name}`; it has {has}", key="baseline")
            continue
        if rules or not comparisons:
            require_enough(pair(suite, theirs))
        needed = {criterion.name for each in rules for criterion in each.metric.criteria}
        for criterion in suite.criteria:
            before = theirs.criterion(criterion.name)
            if before and before.definition == criterion.definition:
                continue
            if judged_again := _judged_again(theirs, criterion, suite, folder):
                theirs = judged_again
            elif criterion.name in needed:
                change = "has changed since" if before else "is not in"
                raise ConfigError(
                    f"the evaluator `{criterion.name}` {change} the baseline, and its outputs "
                    "cannot be judged again from here. Save a new baseline",
                    key="baseline",
                )
        aligned[theirs.name] = theirs
    return replace(baseline, suites=tuple(aligned.values()))


def _judged_again(
    baseline: SuiteRun, criterion: Criterion, candidate: SuiteRun, folder: Path
) -> SuiteRun | None:
    try:
        evaluator = rebuilt(
            criterion.name, criterion.definition, (folder / candidate.source).parent
        )
    except OloproofError:
        return None
    if evaluator is None or criterion.case_ids is not None:
        return None
    ours, theirs = ({case.id: case for case in each.cases} for each in (candidate, baseline))
    try:
        # It is the same yardstick only if it gives the candidate's own judgments again.
        for result in candidate.results:
            again = judge(evaluator, ours[result.case_id], result.execution)
            first = result.judgments[criterion.name]
            if first.status != "missing" and (again.status, again.value) != (
                first.status,
                first.value,
            ):
                return None
        results = tuple(
            result._replace(
                judgments={
                    **result.judgments,
                    criterion.name: judge(evaluator, theirs[result.case_id], result.execution),
                }
            )
            for result in baseline.results
        )
    finally:
        evaluator.close()
    others = (each for each in baseline.criteria if each.name != criterion.name)
    return replace(baseline, criteria=(*others, criterion), results=results)
