"""Gathering what the gate needs from a project. Every verdict, live or later, comes this way."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pytest_oloproof.errors import ConfigError, OloproofError, listing
from pytest_oloproof.evaluators.judging import judge
from pytest_oloproof.evaluators.registry import rebuilt
from pytest_oloproof.gate.binding import bind
from pytest_oloproof.gate.metrics import Metric
from pytest_oloproof.gate.pairing import counterpart, pair, require_enough, same_yardstick
from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.gate.verdict import Verdict, decide
from pytest_oloproof.model.run import Criterion, Result, Run, SuiteRun
from pytest_oloproof.store.project import Project


def verdict_of(project: Project, run: Run, policy: Policy, baseline: Run | None) -> Verdict:
    if baseline and baseline.id == run.id and any(rule.compares for rule in policy.rules):
        problem = "this is the run itself, which shows nothing; `latest~1` is the one before"
        raise ConfigError(problem, key="baseline")
    if baseline and run.suites:
        baseline = comparable(baseline, run.suites, policy, project.folder)
    suites = (*run.suites, *(baseline.suites if baseline else ()))
    return decide(run, policy, baseline, project.ratings(suites))


def verdict_as_run(project: Project, run: Run) -> Verdict:
    """Under the policy and the baseline that the run had, with today's ratings."""
    verdict = verdict_of(project, run, Policy.of(run.policy), own_baseline(project, run))
    return with_session(verdict)


def with_session(verdict: Verdict) -> Verdict:
    """The verdict on the whole pytest session, where `verdict_of` is on its rules alone."""
    code, problem = verdict.run.session_exit_code, verdict.run.session_problem
    return replace(verdict, session_exit_code=code, session_problem=problem)


def own_baseline(project: Project, run: Run) -> Run | None:
    name = run.baseline_id
    return (
        project.runs.load(name) if name and project.has_store and project.runs.has(name) else None
    )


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
        for criterion in suite.criteria:
            before = theirs.criterion(criterion.name)
            if not before or before.definition != criterion.definition:
                theirs = _judged_again(theirs, criterion, suite, folder) or theirs
        for _, _, metric in rules:
            if not same_yardstick(metric, suite, theirs):
                raise _refusal(metric, suite, theirs)
        aligned[theirs.name] = theirs
    return replace(baseline, suites=tuple(aligned.values()))


def _refusal(metric: Metric, candidate: SuiteRun, baseline: SuiteRun) -> ConfigError:
    problem = (
        f"`{metric.name}` is over {candidate.replicates} replicates here, "
        f"but {baseline.replicates} in the baseline"
    )
    for criterion in metric.criteria:
        before = baseline.criterion(criterion.name)
        if not before or before.definition != criterion.definition:
            problem = (
                f"the evaluator `{criterion.name}` {'has changed since' if before else 'is not in'}"
                " the baseline, whose outputs cannot be judged again by it"
            )
    return ConfigError(f"{problem}. Save a new baseline with --oloproof-save", key="baseline")


def _judged_again(
    baseline: SuiteRun, criterion: Criterion, candidate: SuiteRun, folder: Path
) -> SuiteRun | None:
    name = criterion.name
    try:
        evaluator = rebuilt(name, criterion.definition, (folder / candidate.source).parent)
    except OloproofError:
        return None
    if evaluator is None:
        return None
    ours, theirs = ({case.id: case for case in each.cases} for each in (candidate, baseline))
    applies = theirs.keys() & (criterion.case_ids or theirs)

    def repeats(result: Result) -> bool:
        if (first := result.judgments.get(name)) is None or first.status == "missing":
            return True
        again = judge(evaluator, ours[result.case_id], result.execution)
        return (again.status, again.value) == (first.status, first.value)

    def judged(result: Result) -> Result:
        if result.case_id not in applies:
            return result
        judgment = judge(evaluator, theirs[result.case_id], result.execution)
        return result._replace(judgments={**result.judgments, name: judgment})

    with closing(evaluator):
        # It is the same yardstick only if it gives the candidate's own judgments again.
        if not all(map(repeats, candidate.results)):
            return None
        results = tuple(map(judged, baseline.results))
    # Outputs of an older shape all fail, and any candidate would beat them.
    if not any(result.judgments.get(name) for result in results):
        return None
    own = replace(criterion, case_ids=criterion.case_ids and tuple(sorted(applies)))
    others = (each for each in baseline.criteria if each.name != name)
    return replace(baseline, criteria=(*others, own), results=results)
