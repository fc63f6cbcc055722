"""A person's word on one output."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from pytest_oloproof.model.case import Case
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.run import Criterion, Result, SuiteRun
from pytest_oloproof.model.values import digest

Place = tuple[str, int, str]  # a case id, a replicate and a criterion


@dataclass(frozen=True, slots=True, kw_only=True)
class Rating:
    suite: str
    case: str
    criterion: str
    rating: Literal["good", "bad"]
    note: str | None = None
    by: str
    at: str
    key: str
    # A rating from a random sample also measures a model judge, in this run and in later ones.
    judge: str | None = None  # the digest of its definition
    judge_passed: bool | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        texts = self.suite, self.case, self.criterion, self.by, self.at, self.key, self.note or ""
        if self.rating not in ("good", "bad") or not all(isinstance(t, str) for t in texts):
            raise ValueError("not a rating")

    @property
    def good(self) -> bool:
        return self.rating == "good"


def rating_key(suite: str, case: Case, criterion: Criterion, result: Result) -> str:
    """What a rating is tied to. It lapses when any of this changes."""
    seen = result.execution.output
    if seen is None:  # a test body has no output; what it said is all that was seen
        seen = result.judgments[criterion.name].explanation
    return digest(suite, case.id, case.input, case.expected, criterion.question, seen)


def applicable(suite: SuiteRun, ratings: Mapping[str, Rating]) -> dict[Place, Rating]:
    """The ratings of these very outputs."""
    rated = {each.case for each in ratings.values() if each.suite == suite.name}
    cases = {case.id: case for case in suite.cases if case.id in rated}
    return {
        (result.case_id, result.replicate, rating.criterion): rating
        for result in (suite.results if cases else ())
        if result.case_id in cases
        for rating in ratings_of(suite, cases[result.case_id], result, ratings)
    }


def ratings_of(
    suite: SuiteRun, case: Case, result: Result, ratings: Mapping[str, Rating]
) -> list[Rating]:
    if result.execution.error is not None:
        return []
    judged = (criterion for criterion in suite.criteria if criterion.name in result.judgments)
    keys = (rating_key(suite.name, case, criterion, result) for criterion in judged)
    return [ratings[key] for key in keys if key in ratings]


def overridden(suite: SuiteRun, ratings: Mapping[Place, Rating]) -> SuiteRun:
    if not ratings:
        return suite
    results = {(result.case_id, result.replicate): result for result in suite.results}
    for (case_id, replicate, _), rating in ratings.items():
        results[case_id, replicate] = as_rated(suite, results[case_id, replicate], [rating])
    return replace(suite, results=tuple(results.values()))


def as_rated(suite: SuiteRun, result: Result, ratings: Iterable[Rating]) -> Result:
    """A score rated Good is the top of its range, and Bad the bottom."""
    judgments = dict(result.judgments)
    for rating in ratings:
        ends = next(each for each in suite.criteria if each.name == rating.criterion).score_range
        word = f"rated {rating.rating} by {rating.by}"
        judgments[rating.criterion] = Judgment(
            passed=None if ends else rating.good,
            explanation=f"{word}: {rating.note}" if rating.note else word,
            score=ends[rating.good] if ends else None,
            details=judgments[rating.criterion].details,
        )
    return result._replace(judgments=judgments)
