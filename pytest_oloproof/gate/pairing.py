"""Matching a run's cases with a baseline's."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_oloproof.case import Case
from pytest_oloproof.errors import ConfigError, listing
from pytest_oloproof.results import Run, SuiteRun
from pytest_oloproof.values import digest


@dataclass(frozen=True, slots=True)
class Pairing:
    """Case ids. Only the `paired` ones count."""

    suite: str
    paired: tuple[str, ...]
    only_candidate: tuple[str, ...]
    only_baseline: tuple[str, ...]
    changed: tuple[str, ...]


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
    if baseline.stopped_after is not None:
        theirs = {name: theirs[name] for name in baseline.order[: baseline.stopped_after]}
    paired, added, changed = [], [], []
    for case in candidate.cases:
        if (other := theirs.pop(case.id, None)) is None:
            added.append(case.id)
        elif _same(case, other):
            paired.append(case.id)
        else:
            changed.append(case.id)
    return Pairing(candidate.name, tuple(paired), tuple(added), tuple(theirs), tuple(changed))


def require_enough(pairing: Pairing) -> None:
    total = len(pairing.paired) + len(pairing.only_candidate) + len(pairing.changed)
    if 2 * len(pairing.paired) < total:
        causes = [
            f"{len(ids):,} {what} ({listing(ids, most=3)})"
            for ids, what in (
                (pairing.only_candidate, "are not in it"),
                (pairing.changed, "have another input or expected value"),
            )
            if ids
        ]
        raise ConfigError(
            f"only {len(pairing.paired):,} of the {total:,} cases of `{pairing.suite}` pair with "
            f"the baseline: {' and '.join(causes)}. Save a new baseline",
            key="baseline",
        )


def _same(ours: Case, theirs: Case) -> bool:
    one, other = (ours.input, ours.expected), (theirs.input, theirs.expected)
    # Python holds true equal to 1; the same text settles it more cheaply than a digest.
    return one == other and (repr(one) == repr(other) or digest(one) == digest(other))
