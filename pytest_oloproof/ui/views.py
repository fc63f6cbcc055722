"""The pages, and what they can ask for. Arguments are checked against these signatures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import PositiveInt

from pytest_oloproof.credentials import Secrets
from pytest_oloproof.deciding import verdict_as_run
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.model.run import Run
from pytest_oloproof.report.html import case_list
from pytest_oloproof.report.html.case_list import Shortener
from pytest_oloproof.report.html.pages import Pages
from pytest_oloproof.review.session import Review
from pytest_oloproof.store.project import Project
from pytest_oloproof.ui import drafting, job
from pytest_oloproof.ui.questions import SUITE_FILE, QuestionEdit, Questions
from pytest_oloproof.ui.trend import find_trend

_RUNS_PER_PAGE = 100


@dataclass(frozen=True)
class Site:
    """What every view is given."""

    project: Project
    pages: Pages
    secrets: Secrets

    def load_run(self, reference: str) -> Run:
        """A run from the store. A request may never name a saved file."""
        if not self.project.has_store:
            raise ConfigError("there are no stored runs")
        return self.project.runs.load(self.project.runs.resolve(reference))


def runs_page(site: Site, page: PositiveInt = 1) -> str:
    project, start = site.project, (page - 1) * _RUNS_PER_PAGE
    history = project.runs.history() if project.has_store else []
    return site.pages.render(
        "runs.html",
        listed=history[start : start + _RUNS_PER_PAGE],
        total=len(history),
        page=page,
        older=len(history) > start + _RUNS_PER_PAGE,
        trend=find_trend(history),
        runnable=(project.folder / SUITE_FILE).is_file(),
    )


def run_page(site: Site, id: str) -> str:
    verdict = Review(site.project, site.load_run(id)).verdict()
    return site.pages.render("review.html", verdict=verdict, data=case_list.listed(verdict))


def sample_page(site: Site, id: str, criterion: str, size: PositiveInt = 60) -> str:
    """A blind sample: the page is sent nothing that the judge said."""
    run = site.load_run(id)
    drawn = Review(site.project, run).sample(size, criterion)
    rows = [
        case_list.case_data(each.case, each.result, Shortener())
        | {"suite": each.suite.name, "system": each.suite.system_name}
        | {"replicate": each.result.replicate}
        | {"rubric": each.criterion.instructions, "rated": each.is_sampled}
        for each in drawn
    ]
    data = {"run": run.id, "criterion": criterion, "size": size, "rows": rows}
    return site.pages.render("sample.html", data=data)


def questions_page(site: Site) -> str:
    return site.pages.render("questions.html", data=Questions(site.project.folder).describe())


def whole_case(site: Site, run: str, suite: str, case: str, system: str | None = None) -> Any:
    return _list_whole_rows(verdict_as_run(site.project, site.load_run(run)), suite, system, case)


def rate(
    site: Site,
    run: str,
    suite: str,
    case: str,
    replicate: int,
    criterion: str,
    word: Literal["good", "bad", "undo", "accept", "accept-group"],
    note: str = "",
    sample: PositiveInt | None = None,
    system: str | None = None,
) -> Any:
    review = Review(site.project, site.load_run(run))
    entry = review.find(case, suite, replicate, criterion, sample=sample, system=system)
    changed = []
    if word == "undo":
        review.take_back(entry)
    elif word in ("good", "bad"):
        review.rate(entry, word == "good", note, sample=sample)
    else:
        changed = review.accept_output(entry, note, whole_group=word == "accept-group")
    verdict = review.verdict()
    if sample:
        return {}
    chip = site.pages.render("chip.html", verdict=verdict)
    return {
        "rows": _list_whole_rows(verdict, suite, system, case),
        "chip": chip,
        "changed": changed,
    }


def save_question(site: Site, edit: QuestionEdit) -> Any:
    saved = Questions(site.project.folder).save(edit)
    return Questions(site.project.folder).describe() | {"saved": saved}


def draft(site: Site, edit: QuestionEdit) -> Any:
    questions = Questions(site.project.folder)
    output = drafting.call_system(
        site.project.folder / SUITE_FILE, questions.make_first_case(edit).input
    )
    return {"truth": questions.find_truth_in(output)}


def preview(site: Site, edit: QuestionEdit) -> Any:
    return site.secrets.hidden(Questions(site.project.folder).preview(edit))


def start_run(
    site: Site, like: str | None = None, cases: job.CaseIds | None = None, afresh: bool = False
) -> Any:
    job.start(site.project, site.load_run(like) if like else None, cases, afresh=afresh)
    return progress(site)


def progress(site: Site, stop: bool = False) -> Any:
    if stop:
        job.stop(site.project.folder)
    return site.secrets.hidden(job.read_progress(site.project.folder))


def _list_whole_rows(
    verdict: Verdict, suite: str, system: str | None, case: str
) -> list[dict[str, Any]]:
    """One case's rows, with nothing shortened."""
    return [
        case_list.row_data(row, Shortener())
        for row in case_list.rows(verdict)
        if row.case.id == case and row.analysis.suite.key == (suite, system)
    ]


PAGES: dict[str, Callable[..., Any]] = {
    "": runs_page,
    "run": run_page,
    "sample": sample_page,
    "questions": questions_page,
}
ACTIONS = (whole_case, rate, save_question, draft, preview, start_run, progress)
# What these views send is saved back to the data set, so nothing in it may be redacted.
EDITORS = (questions_page, save_question)
