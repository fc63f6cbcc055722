"""Measuring a model judge against people's ratings."""

from collections.abc import Mapping
from dataclasses import dataclass

from pytest_oloproof import stats
from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.gate.repeats import repeat_labels
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.rating import Rating, applicable
from pytest_oloproof.model.run import SuiteRun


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
    validated: bool

    @property
    def rated(self) -> int:
        return self.rated_good + self.rated_bad

    @property
    def agreed(self) -> int:
        return self.rated - self.false_passes - self.false_fails


def agreement(
    suite: SuiteRun, criterion: Criterion, ratings: Mapping[str, Rating], policy: Policy
) -> Agreement:
    """`suite` holds the judge's own judgments, before any rating overrides them."""
    sample = [
        each
        for each in ratings.values()
        if (each.suite, each.criterion) == (suite.name, criterion.name) and each.judge
    ]
    judge = criterion.answerer
    judged = {each.key: each.judge_passed for each in sample if each.judge == judge}
    # Labels outlive a change of model wherever the new one has judged the same outputs.
    results = {(result.case_id, result.replicate): result for result in suite.results}
    unseen = {each.key: each for each in sample if each.key not in judged}
    for (case_id, replicate, name), rating in applicable(suite, unseen).items():
        judged[rating.key] = results[case_id, replicate].judgments[name].passed
    sample = [each for each in sample if judged.get(each.key) is not None]
    good, bad = ([each for each in sample if each.good is side] for side in (True, False))
    labels = repeat_labels(suite) if sample else {}

    def interval(rated: list[Rating]) -> stats.Interval:
        agrees = [float(judged[each.key] == each.good) for each in rated]
        groups = [(each.group is not None, each.group or each.case) for each in rated]
        return stats.mean_interval(
            stats.Sample(agrees, groups, repeats=map(labels.get, groups)),
            confidence=policy.confidence_level,
            weighting=policy.cluster_weighting,
        )

    on_good, on_bad = interval(good), interval(bad)
    lowest = min(on_good.lower or 0, on_bad.lower or 0)
    return Agreement(
        *suite.key,
        criterion.name,
        interval(sample),
        on_good,
        on_bad,
        rated_good=len(good),
        rated_bad=len(bad),
        false_passes=sum(bool(judged[each.key]) for each in bad),
        false_fails=sum(not judged[each.key] for each in good),
        validated=bool(good and bad) and lowest >= policy.least_agreement,
    )
