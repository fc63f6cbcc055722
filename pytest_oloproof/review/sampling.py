"""Drawing the random sample that corrects a model judge, and recording people's labels of it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from pytest_oloproof.errors import ConfigError, listing, suggestion
from pytest_oloproof.gate.labels import JudgeLabels, Output
from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.rating import IMPORTED, Draw, Rating, judge_passed, short_key
from pytest_oloproof.model.run import Run, SuiteRun
from pytest_oloproof.review.entry import Entry
from pytest_oloproof.store.project import Project
from pytest_oloproof.store.ratings import change_ratings, ratings_path


class Sampler:
    """The samples of one run's model judges. Each label is written to the ratings file at once."""

    def __init__(self, project: Project, run: Run, by: str) -> None:
        self._project, self._run, self._by = project, run, by

    def draw(self, size: int, criterion: str | None = None) -> list[Entry]:
        """What there is to rate among `size` random cases, for each model judge and system."""
        return [
            _entry(labels, each)
            for labels in self._judges(criterion)
            for each in labels.draw(size)
            # Where people rate every output, they need no verdict from the judge.
            if each.has_verdict or (each.key and size >= labels.most_labels)
        ]

    def label(self, entry: Entry, word: bool | float, note: str, size: int) -> None:
        """Rate an output that `draw` gave, and that was shown without the judge's verdict."""
        labels = self._labels_of(entry.suite, entry.criterion)
        standing = labels.standing
        imported = standing.imported if standing else ()
        self._record(labels, max(size, labels.size), imported, [(entry, word)], note)

    def confirm(self, criterion: str | None = None) -> None:
        """Record that a sample is this run's, where it needed no new label to become so.

        A judge with another model has then been measured, so its labels can be carried over.
        """
        for labels in self._judges(criterion):
            if labels.standing and labels.is_complete:
                self._record(labels, labels.size, labels.standing.imported, [], "")

    def import_labels(
        self,
        words: Mapping[str, bool],
        criterion: str | None = None,
        system: str | None = None,
        sample: int | None = None,
    ) -> int:
        """Take people's labels, by case id, as a blind random sample. Returns how many applied.

        With `sample`, they are for the sample of that size that `draw` gave, and must fill it.
        """
        judges = [j for j in self._judges(criterion) if system in (None, j.suite.system_name)]
        found = {j: [_entry(j, each) for each in j.outputs_of(words) if each.key] for j in judges}
        entries = [each for own in found.values() for each in own]
        if not entries:
            raise ConfigError(f"no label is for a case of this run; they begin {listing(words)}")
        if len(names := {each.criterion.name for each in entries}) > 1:
            problem = f"say which judge the labels are for: {listing(sorted(names))}"
            raise ConfigError(problem, key="--criterion")
        if (count := len({each.key for each in entries})) > len({e.case.id for e in entries}):
            problem = "a case has several outputs, and a label does not say which it is for"
            raise ConfigError(problem)
        for labels, own in found.items():
            if own:
                size, imported = _sample_after_import(labels, words.keys() & labels.cases, sample)
                rated = [(each, words[each.case.id]) for each in own]
                self._record(
                    self._labels_of(labels.suite, labels.criterion), size, imported, rated, IMPORTED
                )
        return count

    def take_back(self, entry: Entry) -> None:
        """A label that is taken back leaves a gap in its sample, so the record must outlive it."""
        labels, heirs = self._labels_of(entry.suite, entry.criterion), []
        if gone := next((each for each in labels.all if each.key == entry.key), None):
            others = [each for each in labels.all if each is not gone]
            unrecorded = [each for each in labels.draws if not each.number]
            records = gone.draws or (() if any(r.draws for r in others) else unrecorded)
            in_use = {each.draw or 0 for each in others}
            if kept := [each for each in records if each.number in in_use]:
                heirs = [_with_records(others[0], kept)]
        path = ratings_path(self._project.folder, entry.suite)
        change_ratings(path, add=heirs, remove=[entry.key])

    def _judges(self, criterion: str | None) -> list[JudgeLabels]:
        judges = [(s, c) for s in self._run.suites for c in s.criteria if c.is_model_judge]
        if not judges:
            raise ConfigError("this run has no model judge to measure")
        if criterion not in (None, *(names := {each.name for _, each in judges})):
            raise ConfigError(f"no model judge `{criterion}`; {suggestion(criterion or '', names)}")
        chosen = [(suite, each) for suite, each in judges if criterion in (None, each.name)]
        # A suite whose cases were all left out has nothing to draw from.
        chosen = [(suite, each) for suite, each in chosen if suite.results] or chosen
        if Policy.of(self._run.policy).block_on_partial_run:
            for suite, _ in chosen:
                if left_out := _left_out(suite):
                    raise ConfigError(
                        f"a sample must be random over the whole suite, but this run left out "
                        f"{len(left_out):,} cases of {suite.title}; run them all first"
                    )
        return [self._labels_of(*each) for each in chosen]

    def _labels_of(self, suite: SuiteRun, criterion: Criterion) -> JudgeLabels:
        return JudgeLabels(suite, criterion, self._project.ratings([suite]))

    def _record(
        self,
        labels: JudgeLabels,
        size: int,
        imported: Iterable[str],
        words: Iterable[tuple[Entry, bool | float]],
        note: str,
    ) -> None:
        imported = tuple(sorted(imported))
        drawn = [each for each in labels.draw(size, imported) if each.has_verdict]
        draw = self._describe(labels, min(size, labels.most_labels), imported, drawn)
        changed: dict[str, Rating] = {}
        for each in drawn:  # a label from an earlier model's time now measures this one
            if each.label and each.label.judge != labels.criterion.answerer:
                changed[each.label.key] = _as_label(each.label, _entry(labels, each), draw)
        for entry, word in words:
            old = labels.output(entry.case.id, entry.result.replicate).rating
            rating = replace(entry, rating=old).new_rating(word, note, self._by)
            changed[rating.key] = replace(_as_label(rating, entry, draw), blind_rating=None)
        if changed and draw not in labels.draws:
            first = next(iter(changed.values()))
            # The earlier sample of version 0.1 is recorded too, or this one would displace it.
            recorded = [d for each in labels.all for d in each.draws or ()]
            unrecorded = [each for each in labels.draws if each not in recorded]
            changed[first.key] = _with_records(first, [*unrecorded, draw])
        if changed:
            change_ratings(ratings_path(self._project.folder, labels.suite), add=changed.values())

    def _describe(
        self, labels: JudgeLabels, size: int, imported: tuple[str, ...], drawn: list[Output]
    ) -> Draw:
        """The record of this sample: the standing one, unless the outputs or the size are new."""
        suite, standing = labels.suite, labels.standing
        outputs = tuple(dict.fromkeys(short_key(each.key) for each in drawn if each.key))
        looks = 1
        if standing and standing.system == suite.system_name:
            if (standing.outputs, standing.size, standing.imported) == (outputs, size, imported):
                return standing
            if {*standing.outputs} <= {*outputs}:
                # Each enlargement after a verdict gives luck another chance to pass the rule.
                looks = standing.looks + (size > standing.size and labels.is_complete)
        has_all = len(suite.results) == len(suite.cases) * suite.replicates
        return Draw(
            question=labels.criterion.question,
            number=1 + max((each.number for each in labels.draws), default=0),
            size=size,
            looks=looks,
            system=suite.system_name,
            run_started=self._run.started,
            is_of_whole_suite=has_all or (suite.stopped_after is not None and not _left_out(suite)),
            imported=imported,
            population=labels.population if imported else None,
            outputs=outputs,
        )


def _sample_after_import(
    labels: JudgeLabels, given: set[str], sample: int | None
) -> tuple[int, Iterable[str]]:
    """The size of the sample once these cases are labelled, and those of it that the user drew."""
    if sample:
        return max(sample, labels.size), labels.standing.imported if labels.standing else ()
    drawn = {each.case.id for each in labels.sample}
    if labels.standing and not given >= drawn:
        lacking = {each.case.id for each in labels.lacking}
        # These fill the sample. Any others came along because their outputs changed, not by chance.
        if given <= drawn or (lacking and lacking <= given):
            return labels.size, labels.standing.imported
        if not lacking:
            given = given | drawn
    return len(given), given


def _left_out(suite: SuiteRun) -> set[str]:
    """The cases that the user chose not to run. Those after an early stop are left to chance."""
    unreached = suite.order[suite.stopped_after :] if suite.stopped_after is not None else ()
    return set(suite.unselected).difference(unreached)


def _entry(labels: JudgeLabels, output: Output) -> Entry:
    assert output.result is not None
    return Entry(labels.suite, output.case, output.result, labels.criterion, output.rating)


def _as_label(rating: Rating, entry: Entry, draw: Draw) -> Rating:
    return replace(
        rating,
        judge=entry.criterion.answerer,
        judge_passed=judge_passed(entry.result, entry.criterion),
        group=entry.case.group_id,
        draw=draw.number,
    )


def _with_records(rating: Rating, draws: Iterable[Draw]) -> Rating:
    return replace(rating, draws=(*(rating.draws or ()), *draws))
