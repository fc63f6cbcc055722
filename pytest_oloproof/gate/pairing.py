"""Matching a run's cases with a baseline's."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_oloproof.errors import ConfigError, tallies
from pytest_oloproof.gate.metrics import Metric
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.run import Run, SuiteRun
from pytest_oloproof.model.values import digest


@dataclass(frozen=True, slots=True)
class Pairing:
    """Case ids. Only the `paired` ones count."""

    suite: str
    paired: tuple[str, ...]
    only_candidate: tuple[str, ...]
    only_baseline: tuple[str, ...]
    changed: tuple[str, ...]
    unanswered: tuple[str, ...]  # paired, but missing, since the baseline never ran them


def counterpart(
    suite: SuiteRun, suites: Sequence[SuiteRun], baseline: Run | None
) -> SuiteRun | None:
    """The baseline's suite of that name. Two runs of one suite each pair under any names."""
    if baseline is None:
        return None
    if len(suites) == len(baseline.suites) == 1:
        return baseline.suites[0]
    return next((each for each in baseline.suites if each.name == suite.name), None)


def pair(candidate: SuiteRun, baseline: SuiteRun) -> Pairing:
    theirs = {case.id: case for case in baseline.cases}
    if baseline.stopped_after is not None:  # the rest is left out by chance, so it is not missing
        theirs = {name: theirs[name] for name in baseline.order[: baseline.stopped_after]}
    paired, added, changed = [], [], []
    for case in candidate.cases:
        if (other := theirs.pop(case.id, None)) is None:
            added.append(case.id)
        elif _same(case, other):
            paired.append(case.id)
        else:
            changed.append(case.id)
    ran = {result.case_id for result in baseline.results}
    unanswered = [name for name in paired if name not in ran]
    return Pairing(candidate.name, *map(tuple, (paired, added, theirs, changed, unanswered)))


def same_yardstick(metric: Metric, candidate: SuiteRun, baseline: SuiteRun) -> bool:
    theirs = {each.name: each.definition for each in baseline.criteria}
    if metric.over_replicates and candidate.replicates != baseline.replicates:
        return False
    return all(theirs.get(each.name) == each.definition for each in metric.criteria)


def require_enough(pairing: Pairing) -> None:
    total = len(pairing.paired) + len(pairing.only_candidate) + len(pairing.changed)
    if 2 * (usable := len(pairing.paired) - len(pairing.unanswered)) < total:
        causes = tallies(
            (pairing.only_candidate, "are not in it"),
            (pairing.changed, "have another input or expected value"),
            (pairing.unanswered, "did not run in it"),
        )
        raise ConfigError(
            f"only {usable:,} of the {total:,} cases of `{pairing.suite}` pair with "
            f"the baseline: {' and '.join(causes)}. Save a new baseline with --oloproof-save",
            key="baseline",
        )


def _same(ours: Case, theirs: Case) -> bool:
    one, other = (ours.input, ours.expected), (theirs.input, theirs.expected)
    # Python holds true equal to 1; the same text settles it more cheaply than a digest.
    return one == other and (repr(one) == repr(other) or digest(one) == digest(other))
