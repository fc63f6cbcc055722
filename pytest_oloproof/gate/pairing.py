"""Matching a run's cases with a baseline's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_oloproof.errors import ConfigError, listing, tallies
from pytest_oloproof.gate.metrics.base import Metric
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.run import Result, Run, SuiteRun
from pytest_oloproof.model.values import digest


@dataclass(frozen=True, slots=True)
class Pairing:
    """Which case ids a run shares with its baseline. Only the `paired` ones are compared."""

    suite: str
    system: str | None
    paired: tuple[str, ...]
    only_candidate: tuple[str, ...]
    only_baseline: tuple[str, ...]
    changed: tuple[str, ...]
    unanswered: tuple[str, ...]  # paired, but missing, since the baseline has no output for them


def counterpart(
    suite: SuiteRun, suites: Sequence[SuiteRun], baseline: Run | None
) -> SuiteRun | None:
    """The baseline's suite and system of these names. Runs of one suite pair under any name."""
    theirs = baseline.suites if baseline else ()
    one_each = all(len({each.name for each in side}) == 1 for side in (suites, theirs))
    same_system = (each for each in theirs if each.system_name == suite.system_name)
    return next((each for each in same_system if one_each or each.name == suite.name), None)


def pair(candidate: SuiteRun, baseline: SuiteRun) -> Pairing:
    theirs = {case.id: case for case in baseline.cases}
    if baseline.stopped_after is not None:  # the cases after an early stop are not missing
        theirs = {name: theirs[name] for name in baseline.order[: baseline.stopped_after]}
    paired, added, changed = [], [], []
    for case in candidate.cases:
        if (other := theirs.pop(case.id, None)) is None:
            added.append(case.id)
        elif _is_unchanged(case, other):
            paired.append(case.id)
        else:
            changed.append(case.id)
    ran = {result.case_id for result in baseline.results if not result.execution.is_lost}
    unanswered = [name for name in paired if name not in ran]
    return Pairing(*candidate.key, *map(tuple, (paired, added, theirs, changed, unanswered)))


def without_failed_calls(baseline: SuiteRun) -> SuiteRun:
    """They are missing even under `on_execution_error: fail`, or anything would beat an outage."""
    lost = Judgment.missing("the baseline's call failed")

    def as_missing(result: Result) -> Result:
        judgments = {k: j if j.status == "excluded" else lost for k, j in result.judgments.items()}
        return result._replace(judgments=judgments)

    results = (as_missing(r) if r.execution.is_lost else r for r in baseline.results)
    return replace(baseline, results=tuple(results))


def why_incomparable(metric: Metric, candidate: SuiteRun, baseline: SuiteRun) -> str | None:
    """None where the metric means the same in both runs."""
    if candidate.simulated_user != baseline.simulated_user:
        return "the simulated user has changed since the baseline"
    changes = (evaluator_change(each, baseline.criterion(each.name)) for each in metric.criteria)
    if change := next(filter(None, changes), None):
        return change
    if metric.over_replicates and candidate.replicates != baseline.replicates:
        return (
            f"`{metric.name}` is over {candidate.replicates} replicates here, "
            f"but {baseline.replicates} in the baseline"
        )
    return None


def evaluator_change(now: Criterion, before: Criterion | None) -> str | None:
    """Why the baseline's judgments are not this evaluator's, if they are not."""
    named, stuck = f"the evaluator `{now.name}`", "whose outputs cannot be judged again by it"
    if before is None or before.definition != now.definition:
        return f"{named} {'has changed since' if before else 'is not in'} the baseline, {stuck}"
    ours, theirs = now.helpers or {}, before.helpers or {}
    names = {*ours, *theirs}
    if now.is_test_body and None not in (now.helpers, before.helpers):
        names = {*ours} & {*theirs}  # a test that is new or gone brings helpers of its own
    if not (changed := listing(f"`{k}`" for k in sorted(names) if ours.get(k) != theirs.get(k))):
        return None
    if None in (now.helpers, before.helpers):
        older = "the baseline" if before.helpers is None else "this run"
        return (
            f"{named} uses {changed}, and {older} was saved by a version of pytest-oloproof "
            "that did not record such helpers, so they may have changed"
        )
    return f"{named} uses {changed}, which changed since the baseline, {stuck}"


def require_enough(candidate: SuiteRun, baseline: SuiteRun) -> None:
    pairing = pair(candidate, baseline)
    total = len(pairing.paired) + len(pairing.only_candidate) + len(pairing.changed)
    if 2 * (usable := len(pairing.paired) - len(pairing.unanswered)) < total:
        rewritten = _with_edited_test(candidate, baseline)
        edited = [name for name in pairing.changed if name not in rewritten]
        causes = tallies(
            (pairing.only_candidate, "are not in it"),
            (edited, "have another input or expected value"),
            (rewritten, "are judged by a test whose code was edited, if only to rename a variable"),
            (pairing.unanswered, "did not run in it, or their calls or model requests failed"),
        )
        raise ConfigError(
            f"only {usable:,} of the {total:,} cases of `{pairing.suite}` pair with "
            f"the baseline: {' and '.join(causes)}. Save a new baseline with --oloproof-save",
            key="baseline",
        )


def _with_edited_test(candidate: SuiteRun, baseline: SuiteRun) -> dict[str, Case]:
    """A test that is its own case has a digest of its code as its expected value."""
    theirs = {case.id: case.expected for case in baseline.cases}
    return {
        case.id: case
        for case in candidate.cases
        if isinstance(case.expected, dict)
        and case.expected.keys() == {"test"}
        and theirs.get(case.id, case.expected) != case.expected
    }


def _is_unchanged(ours: Case, theirs: Case) -> bool:
    one, other = (ours.input, ours.expected), (theirs.input, theirs.expected)
    # Python holds true equal to 1; the same text settles it more cheaply than a digest.
    return one == other and (repr(one) == repr(other) or digest(one) == digest(other))
