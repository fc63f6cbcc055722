"""Measuring a model judge against people's ratings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pytest_oloproof import stats
from pytest_oloproof.gate.labels import JudgeLabels
from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.gate.repeats import Unit
from pytest_oloproof.model.rating import judge_passed


class _Pair(NamedTuple):
    """A person's label of one output, and whether the judge said the same."""

    good: bool
    agrees: bool
    unit: Unit
    is_finished: bool = True  # its sample was rated to the end


@dataclass(frozen=True, slots=True)
class Agreement:
    """How often a model judge agrees with people, on a random sample."""

    suite: str
    system: str | None
    criterion: str
    overall: stats.Interval
    on_good: stats.Interval
    on_bad: stats.Interval
    rated_good: int
    rated_bad: int
    false_passes: int
    false_fails: int
    validated: bool  # it agrees well enough to decide an `observed_*` rule
    sample_size: int

    @property
    def rated(self) -> int:
        return self.rated_good + self.rated_bad

    @property
    def agreed(self) -> int:
        return self.rated - self.false_passes - self.false_fails


def measure_agreement(labels: JudgeLabels, copies: Mapping[Unit, int], policy: Policy) -> Agreement:
    """On all its labels and its calibration file. `copies` are the suite's repeat labels."""
    suite, criterion = labels.suite, labels.criterion
    answerer = criterion.answerer
    verdicts = {each.key: each.judge_passed for each in labels.all if each.judge == answerer}
    # Labels outlive a change of model wherever the new one has judged the same outputs.
    for output in labels.outputs_of(each.case for each in labels.all if each.key not in verdicts):
        if output.label and output.result:
            verdict = judge_passed(output.result, criterion)
            verdicts.setdefault(output.label.key, verdict)
    pairs = [
        _Pair(
            each.good,
            passed == each.good and not each.is_disputed,
            each.unit,
            each.key in labels.finished,
        )
        for each in labels.all
        if (passed := verdicts.get(each.key)) is not None
    ] + [
        _Pair(each.good, each.judge_passed == each.good, (True, each.group))
        for each in criterion.calibration
        if each.judge_passed is not None
    ]

    def interval(chosen: list[_Pair]) -> stats.Interval:
        units = [each.unit for each in chosen]
        return stats.mean_interval(
            stats.Sample([each.agrees for each in chosen], units, repeats=map(copies.get, units)),
            confidence=policy.confidence_level,
            weighting=policy.cluster_weighting,
        )

    good, bad = ([each for each in pairs if each.good is side] for side in (True, False))
    on_good, on_bad = interval(good), interval(bad)
    # Whoever stops part of the way has chosen the labels, so those can count only against a judge.
    finished = [[each for each in side if each.is_finished] for side in (good, bad)]
    lowest = min(each.lower or 0 for each in (on_good, on_bad, *map(interval, finished)))
    return Agreement(
        *suite.key,
        criterion.name,
        interval(pairs),
        on_good,
        on_bad,
        rated_good=len(good),
        rated_bad=len(bad),
        false_passes=sum(not each.agrees for each in bad),
        false_fails=sum(not each.agrees for each in good),
        validated=all(finished) and lowest >= policy.least_agreement,
        sample_size=labels.size,
    )
