"""What a person can do to a stored run. The command and the UI both come here."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pytest_oloproof.credentials import REDACTED
from pytest_oloproof.datasets.columns import DatasetSpec
from pytest_oloproof.datasets.editing import update_cases
from pytest_oloproof.datasets.loading import load_dataset
from pytest_oloproof.deciding import verdict_as_run
from pytest_oloproof.errors import ConfigError, listing, suggestion
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.rating import Rating, applicable, rating_key
from pytest_oloproof.model.run import Result, Run, SuiteRun
from pytest_oloproof.model.values import compact, digest, pick, plain
from pytest_oloproof.report.data import listing_summary
from pytest_oloproof.review.ground_truth import Truth
from pytest_oloproof.store.project import Project, now
from pytest_oloproof.store.ratings import change_ratings, ratings_path


@dataclass(frozen=True, slots=True)
class Entry:
    """One criterion's judgment of one output: the thing that is rated."""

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
        """Whether its rating measures a model judge."""
        return bool(self.rating and self.rating.judge)


class Review:
    """One person's ratings of one run. Each is written to the ratings file at once."""

    def __init__(self, project: Project, run: Run, by: str | None = None) -> None:
        self._project, self._run, self._by = project, run, by or project.user

    def entries(self, criterion: str | None = None) -> Iterator[Entry]:
        """Everything that can be rated: a call that failed left nothing to look at."""
        names = {each.name for suite in self._run.suites for each in suite.criteria}
        if criterion is not None and criterion not in names:
            raise ConfigError(f"no criterion `{criterion}`; {suggestion(criterion, names)}")
        ratings = self._project.ratings(self._run.suites)
        for suite in self._run.suites:
            cases, rated = {case.id: case for case in suite.cases}, applicable(suite, ratings)
            criteria = [each for each in suite.criteria if criterion in (None, each.name)]
            for result in (each for each in suite.results if each.execution.error is None):
                for each in (each for each in criteria if each.name in result.judgments):
                    rating = rated.get((result.case_id, result.replicate, each.name))
                    yield Entry(suite, cases[result.case_id], result, each, rating)

    def pending(self, criterion: str | None = None) -> list[Entry]:
        """Replicates and systems with the same output share one rating, so they come once."""
        entries = self.entries(criterion)
        waiting = (
            each for each in entries if each.judgment.status == "pending" and not each.rating
        )
        return list({each.key: each for each in waiting}.values())

    def sample(self, size: int, criterion: str | None = None) -> list[Entry]:
        """A random sample for each model judge. It is the same every time: nobody can redraw."""
        samples: dict[object, dict[str, Entry]] = {}
        for each in sorted(self._judged_by_models(criterion), key=_sampling_rank):
            by_case = samples.setdefault((each.suite.key, each.criterion.name), {})
            if len(by_case) < size:
                by_case.setdefault(each.case.id, each)
        return [each for by_case in samples.values() for each in by_case.values()]

    def find(
        self,
        name: str,
        suite: str | None = None,
        replicate: int | None = None,
        criterion: str | None = None,
        *,
        sample: int | None = None,
        system: str | None = None,
    ) -> Entry:
        """The one thing to rate that these describe, within the sample of that size if given."""
        owner, case = self._run.find_case(name, suite, system)
        pool = self.sample(sample, criterion) if sample else self.entries(criterion)
        entries = [each for each in pool if each.suite is owner and each.case is case]
        entries = [each for each in entries if replicate in (None, each.result.replicate)]
        if not entries:
            problem = "it is not in the sample" if sample else "it has no output to rate"
            raise ConfigError(problem, key=case.id)
        # Of several, the one that was left to a person, or else rated by one, is meant.
        pending = [each for each in entries if each.judgment.status == "pending"]
        entries = pending or [each for each in entries if each.rating] or entries
        if len(names := {each.criterion.name for each in entries}) > 1:
            raise ConfigError(
                f"say which of {listing(sorted(names))} with --criterion", key=case.id
            )
        if len({each.key for each in entries}) > 1:
            raise ConfigError("its replicates differ; say which with --replicate", key=case.id)
        return entries[0]

    def rate(self, entry: Entry, good: bool, note: str = "", *, blind: bool = False) -> None:
        """`blind`: it was drawn by `sample`, and shown without the judge's verdict."""
        self._record([(entry, self._rating(entry, good, note, blind))])

    def take_back(self, entry: Entry) -> None:
        change_ratings(ratings_path(self._project.folder, entry.suite), remove=[entry.key])

    def import_labels(
        self, labels: Mapping[str, bool], criterion: str | None = None, system: str | None = None
    ) -> int:
        """Take people's labels, by case id, as a blind random sample. Returns how many applied."""
        entries = [each for each in self._judged_by_models(criterion) if each.case.id in labels]
        entries = [each for each in entries if system in (None, each.suite.system_name)]
        if len(names := {each.criterion.name for each in entries}) > 1:
            raise ConfigError(
                f"say which judge the labels are for: {listing(names)}", key="--criterion"
            )
        if not entries:
            raise ConfigError(f"no label is for a case of this run; they begin {listing(labels)}")
        if len({each.key for each in entries}) > len({each.case.id for each in entries}):
            raise ConfigError(
                "a case has several outputs, and a label does not say which it is for"
            )
        self._record(
            [(each, self._rating(each, labels[each.case.id], "imported", True)) for each in entries]
        )
        return len({each.key for each in entries})

    def accept_output(
        self, entry: Entry, note: str = "", *, whole_group: bool = False
    ) -> list[str]:
        """Make the output the ground truth, and rate it Good. Returns the ids that changed."""
        if entry.criterion.truth is None:
            raise ConfigError(f"`{entry.criterion.name}` uses no ground truth")
        if isinstance(error := pick(entry.judgment.details, "output.error"), str):
            raise ConfigError(f"this output cannot be a ground truth: {error}", key=entry.case.id)
        truth = Truth(entry.criterion.truth)
        value = truth.offered_by(entry.result.execution.output)
        if REDACTED.removesuffix("]") in compact(value):  # with a tag or without
            raise ConfigError("a credential was removed from this output", key=entry.case.id)
        folder = (self._project.folder / entry.suite.source).parent
        for spec in map(DatasetSpec.model_validate, entry.suite.datasets):
            rows = load_dataset(spec, folder)
            row = next((each for each in rows if each.id == entry.case.id), None)
            if row and plain(row.input) == entry.case.input:
                self._project.ratings([entry.suite])  # if they are unreadable, nothing is written
                chosen = [each for each in rows if each.unit == row.unit] if whole_group else [row]
                changes = {c.id: {"expected": truth.written(c, value, rows)} for c in chosen}
                update_cases(spec, folder, changes)
                self.rate(entry, True, note or "accepted as ground truth")
                return list(changes)
        raise ConfigError(f"`{entry.case.id}` is not a row of a data set file as it is now")

    def verdict(self) -> Verdict:
        """The run's verdict with the ratings so far, which the history then shows."""
        verdict = verdict_as_run(self._project, self._run)
        if self._project.has_store and self._run.suites:  # a running one has none yet
            self._project.runs.summarize(self._run.id, listing_summary(verdict))
        return verdict

    def _judged_by_models(self, criterion: str | None) -> list[Entry]:
        entries = [each for each in self.entries(criterion) if each.criterion.is_model_judge]
        if not entries:
            raise ConfigError("this run has no model judge to measure")
        return [each for each in entries if each.judgment.status == "observed"]

    def _rating(self, entry: Entry, good: bool, note: str, blind: bool) -> Rating:
        # Rating it again must not take a disagreement out of the sample.
        sampled = blind or entry.is_sampled
        return Rating(
            suite=entry.suite.name,
            case=entry.case.id,
            criterion=entry.criterion.name,
            rating="good" if good else "bad",
            note=note or None,
            by=self._by,
            at=now(),
            key=entry.key,
            judge=entry.criterion.answerer if sampled else None,
            judge_passed=entry.judgment.passed if sampled else None,
            group=entry.case.group_id if sampled else None,
        )

    def _record(self, rated: list[tuple[Entry, Rating]]) -> None:
        for suite in self._run.suites:
            if ratings := [rating for entry, rating in rated if entry.suite is suite]:
                change_ratings(ratings_path(self._project.folder, suite), add=ratings)


def _sampling_rank(entry: Entry) -> str:
    """As good as random, but the same each time."""
    return digest(entry.criterion.question, entry.case.id, entry.result.replicate)
