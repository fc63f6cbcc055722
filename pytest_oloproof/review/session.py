"""What a person can do to a stored run. The command and the UI both come here."""

from collections.abc import Iterator

from pytest_oloproof.credentials import REDACTED
from pytest_oloproof.datasets.columns import DatasetSpec
from pytest_oloproof.datasets.editing import update_cases
from pytest_oloproof.datasets.loading import load_dataset
from pytest_oloproof.deciding import verdict_as_run
from pytest_oloproof.errors import ConfigError, listing, suggestion
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.model.rating import applicable
from pytest_oloproof.model.run import Run
from pytest_oloproof.model.values import compact, pick, plain
from pytest_oloproof.report.data import listing_summary
from pytest_oloproof.review.entry import Entry
from pytest_oloproof.review.ground_truth import Truth
from pytest_oloproof.review.sampling import Sampler
from pytest_oloproof.store.project import Project
from pytest_oloproof.store.ratings import change_ratings, ratings_path


class Review:
    """One person's ratings of one run. Each is written to the ratings file at once."""

    def __init__(self, project: Project, run: Run, by: str | None = None) -> None:
        self._project, self._run, self._by = project, run, by or project.user
        self.sampler = Sampler(project, run, self._by)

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
        return self.sampler.draw(size, criterion)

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

    def rate(
        self, entry: Entry, word: bool | float, note: str = "", *, sample: int | None = None
    ) -> None:
        """`word` is Good, Bad or a score. `sample` is the size of the blind sample, if any."""
        if sample:
            self.sampler.label(entry, word, note, sample)
        else:
            rating = entry.new_rating(word, note, self._by)
            change_ratings(ratings_path(self._project.folder, entry.suite), add=[rating])

    def take_back(self, entry: Entry) -> None:
        self.sampler.take_back(entry)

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
