"""The list of runs, with today's ratings. A rating also changes other runs with the same output."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pytest_oloproof.deciding import verdict_as_run
from pytest_oloproof.errors import OloproofError
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.model.run import Run
from pytest_oloproof.report.data import listing_summary
from pytest_oloproof.report.html.headline import headline
from pytest_oloproof.review.versions import digest_files
from pytest_oloproof.store.database import StoreError
from pytest_oloproof.store.project import Project
from pytest_oloproof.store.ratings import ratings_paths
from pytest_oloproof.store.runs import Listing


def digest_ratings(project: Project, run: Run) -> str:
    return digest_files(project.folder / name for name in _list_ratings_files(run))


def update_summary(project: Project, run: Run) -> Verdict:
    """Decide the run again, and store what the history shows of it."""
    # Read before deciding, so that a rating made meanwhile leaves the summary marked as old.
    stamp = {
        "ratings_files": _list_ratings_files(run),
        "ratings_digest": digest_ratings(project, run),
    }
    verdict = verdict_as_run(project, run)
    if project.has_store and run.suites:  # a run that is still going has none yet
        with suppress(StoreError):  # a read-only store must still open
            project.runs.summarize(run.id, _summarize(verdict) | stamp)
    return verdict


def update_listings(
    project: Project, listings: Iterable[Listing], budget_s: float
) -> Iterator[Listing]:
    """Summarize again the runs whose ratings have changed. Once time is up, they are `outdated`."""
    deadline = time.monotonic() + budget_s
    digest = cache(lambda names: digest_files(project.folder / name for name in names))
    for run, summary in listings:
        files = tuple(summary.get("ratings_files", ()))
        if "complete" in summary and summary.get("ratings_digest") != digest(files):
            if time.monotonic() < deadline:
                summary = _summarize_again(project, run.id) or {**summary, "outdated": True}
            else:
                summary = {**summary, "outdated": True}
        yield Listing(run, summary)


def _summarize_again(project: Project, run_id: str) -> dict[str, Any] | None:
    """None if the run cannot be decided here. Opening the run then says why."""
    try:
        return _summarize(update_summary(project, project.runs.load(run_id)))
    except OloproofError:
        return None


def _list_ratings_files(run: Run) -> list[str]:
    return sorted({str(path) for suite in run.suites for path in ratings_paths(Path(), suite)})


def _summarize(verdict: Verdict) -> dict[str, Any]:
    results = [result for suite in verdict.suites for result in suite.results]
    return listing_summary(verdict) | {
        "title": headline(verdict),
        "done": len(results),
        "total": sum(len(suite.cases) * suite.replicates for suite in verdict.suites),
        "errored": sum(result.outcome == "errored" for result in results),
    }
