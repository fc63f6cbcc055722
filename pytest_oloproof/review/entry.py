"""The thing that a person rates, and the rating that their word makes of it."""

import math
from dataclasses import dataclass, replace

from pytest_oloproof.errors import ConfigError
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.rating import Rating, is_good, rating_key
from pytest_oloproof.model.run import Result, SuiteRun
from pytest_oloproof.store.project import now


@dataclass(frozen=True, slots=True)
class Entry:
    """One criterion's judgment of one output."""

    suite: SuiteRun
    case: Case
    result: Result
    criterion: Criterion
    rating: Rating | None

    @property
    def judgment(self) -> Judgment:
        """What the evaluator said, whatever the rating says."""
        return self.result.judgments[self.criterion.name]

    @property
    def key(self) -> str:
        return rating_key(self.suite.name, self.case, self.criterion, self.result)

    @property
    def is_sampled(self) -> bool:
        """Whether its rating is a label, which corrects a model judge."""
        return bool(self.rating and self.rating.judge)

    def new_rating(self, word: bool | float, note: str, by: str) -> Rating:
        """`word` is Good, Bad or a score. A label stays in its sample, and keeps its blind word."""
        score = None if isinstance(word, bool) else self._check_score(word)
        ends = self.criterion.score_range
        if ends and score is None and math.isinf(ends[bool(word)]):
            raise ConfigError(f"`{self.criterion.name}` has an open range, so give a score")
        good = word if score is None else is_good(score, self.criterion)
        rating = Rating(
            suite=self.suite.name,
            case=self.case.id,
            criterion=self.criterion.name,
            rating="good" if good else "bad",
            score=score,
            note=note or None,
            by=by,
            at=now(),
            key=self.key,
        )
        if not (label := self.rating) or not label.judge:
            return rating
        return replace(
            rating,
            judge=label.judge,
            judge_passed=label.judge_passed,
            group=label.group,
            draw=label.draw,
            draws=label.draws,
            blind_rating=label.word if label.blind_rating is None else label.blind_rating,
        )

    def _check_score(self, score: float) -> float:
        if (ends := self.criterion.score_range) is None:
            raise ConfigError(f"`{self.criterion.name}` is rated Good or Bad, and has no scores")
        if not ends[0] <= score <= ends[1] or math.isinf(score):
            raise ConfigError(f"`{self.criterion.name}` has scores from {ends[0]:g} to {ends[1]:g}")
        return score
