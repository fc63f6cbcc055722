"""Which ratings are labels: people's ratings of a random sample, which correct a model judge."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.rating import IMPORTED, Draw, Rating, rating_key, short_key
from pytest_oloproof.model.run import Result, SuiteRun
from pytest_oloproof.model.values import digest


class Output(NamedTuple):
    """One replicate of one case. It has no `key` where there is nothing for a person to rate."""

    case: Case
    replicate: int
    result: Result | None
    key: str | None = None
    rating: Rating | None = None
    has_verdict: bool = False

    @property
    def label(self) -> Rating | None:
        return self.rating if self.rating and self.rating.judge else None

    @property
    def needs_label(self) -> bool:
        """An output with no verdict counts at its worst, so a label would change nothing."""
        return self.has_verdict and not self.label


class JudgeLabels:
    """One model judge's labels, as they bear on one suite. `suite` has the judge's own verdicts."""

    def __init__(
        self, suite: SuiteRun, criterion: Criterion, ratings: Mapping[str, Rating]
    ) -> None:
        self.suite, self.criterion, self._ratings = suite, criterion, ratings
        wanted = suite.name, criterion.name
        self.all = [r for r in ratings.values() if r.judge and (r.suite, r.criterion) == wanted]

    @cached_property
    def cases(self) -> dict[str, Case]:
        """The cases that the judge applies to, whether or not they ran."""
        judged = self.criterion.case_ids and set(self.criterion.case_ids)
        return {case.id: case for case in self.suite.cases if not judged or case.id in judged}

    @cached_property
    def population(self) -> str:
        return digest(sorted(self.cases))

    @cached_property
    def draws(self) -> list[Draw]:
        """Every sample that was drawn for the judge's present question."""
        question = self.criterion.question
        draws = [d for rating in self.all for d in rating.draws or () if d.question == question]
        return draws or self._unrecorded_draws()

    @cached_property
    def standing(self) -> Draw | None:
        """The sample that counts: the latest, so nobody can go back to one that looked better."""
        if not self.draws:
            return None
        draw = max(self.draws, key=lambda d: (self._is_ours(d), d.number, d.size))
        # Imported cases were a random sample of other cases than the suite has now.
        return draw if draw.population in (None, self.population) else replace(draw, imported=())

    @property
    def size(self) -> int:
        return min(self.standing.size, self.most_labels) if self.standing else 0

    @property
    def most_labels(self) -> int:
        return len(self.cases) * self.suite.replicates

    @cached_property
    def sample(self) -> list[Output]:
        return self.draw(self.size) if self.standing else []

    @cached_property
    def lacking(self) -> list[Output]:
        """The drawn outputs that stand between the sample and its counting as this run's."""
        return [each for each in self.sample if each.needs_label]

    @property
    def is_complete(self) -> bool:
        return not self.lacking and any(each.label for each in self.sample)

    @cached_property
    def earlier(self) -> list[Rating]:
        """The labels of the latest sample that was finished, of a whole suite, for this judge."""
        answerer = self.criterion.answerer
        labels = {short_key(each.key): each for each in self.all if each.judge == answerer}
        whole = (d for d in self.draws if d.is_of_whole_suite and labels.keys() >= {*d.outputs})
        draw = max(whole, key=lambda d: (self._is_ours(d), d.run_started, d.number), default=None)
        return [labels[key] for key in draw.outputs] if draw else []

    @cached_property
    def finished(self) -> set[str]:
        """The keys of the labels whose sample was rated to its end, so that nobody chose them."""
        labelled = {short_key(each.key) for each in self.all}
        whole = {key for d in self.draws if labelled >= {*d.outputs} for key in d.outputs}
        own = {each.key for each in self.sample if each.key} if self.is_complete else set()
        return own | {r.key for r in self.all if r.draw is None or short_key(r.key) in whole}

    def draw(self, size: int, imported: Iterable[str] | None = None) -> list[Output]:
        """One replicate each of `size` cases, or every output if `size` is their number.

        The order rests on ids alone, so a larger sample extends a smaller one, a rerun draws the
        same cases, and a case that is added later has the same chance as the others.
        """
        if imported is None:
            imported = self.standing.imported if self.standing else ()
        places, first = self._shuffled, set(imported)
        if size < self.most_labels:
            replicates: dict[str, int] = {}
            for case_id, replicate in places:
                replicates.setdefault(case_id, replicate)
            places = sorted(replicates.items(), key=lambda place: place[0] not in first)[:size]
        return [self.output(*place) for place in places]

    def output(self, case_id: str, replicate: int) -> Output:
        case, result = self.cases[case_id], self._results.get((case_id, replicate))
        judgment = result.judgments.get(self.criterion.name) if result else None
        failed = result is None or result.execution.error is not None
        if failed or judgment is None or judgment.status == "excluded":
            return Output(case, replicate, result)
        assert result is not None
        key = rating_key(self.suite.name, case, self.criterion, result)
        has_verdict = judgment.status == "observed"
        return Output(case, replicate, result, key, self._ratings.get(key), has_verdict)

    def outputs_of(self, case_ids: Iterable[str]) -> list[Output]:
        ours = (case_id for case_id in dict.fromkeys(case_ids) if case_id in self.cases)
        return [self.output(case_id, n) for case_id in ours for n in range(self.suite.replicates)]

    @cached_property
    def _results(self) -> dict[tuple[str, int], Result]:
        return {(result.case_id, result.replicate): result for result in self.suite.results}

    @cached_property
    def _shuffled(self) -> list[tuple[str, int]]:
        question = self.criterion.question
        places = ((case_id, n) for case_id in self.cases for n in range(self.suite.replicates))
        return sorted(places, key=lambda place: digest(question, *place))

    def _is_ours(self, draw: Draw) -> bool:
        return draw.system == self.suite.system_name

    def _unrecorded_draws(self) -> list[Draw]:
        """The sample behind labels that version 0.1 stored, which kept no record of its draws."""
        old = [each for each in self.all if each.draw is None]
        present = self.outputs_of(each.case for each in old)
        judges = {self.criterion.answerer, *(each.label.judge for each in present if each.label)}
        by_time = sorted((each for each in old if each.judge in judges), key=lambda each: each.at)
        if not (latest := {each.case: each for each in by_time}):
            return []
        imported = tuple(case for case, each in latest.items() if each.note == IMPORTED)
        size = len(latest)
        if not imported:  # that version passed over the outputs that had no verdict
            verdicts = accumulate(each.has_verdict for each in self.draw(len(self.cases), ()))
            size = min(1 + sum(count < size for count in verdicts), len(self.cases))
        outputs = tuple(short_key(each.key) for each in latest.values())
        return [
            Draw(question=self.criterion.question, size=size, imported=imported, outputs=outputs)
        ]
