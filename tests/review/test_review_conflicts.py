"""Two people on one run, and ground truths that are given and taken back."""

from contextlib import closing

import pytest
from harness import EXACT

from pytest_oloproof.datasets.editing import DatasetEditor
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.review.history import update_listings
from pytest_oloproof.review.session import Review
from pytest_oloproof.review.versions import ConflictError
from pytest_oloproof.store.project import Project


@pytest.fixture
def project(workspace):
    with closing(Project(workspace.path)) as opened:
        yield opened


def start_review(workspace, project, by="ann"):
    if not project.has_store:
        workspace.pytest("oloproof.yaml")
    return Review(project, project.find("latest"), by)


def test_nothing_replaces_a_rating_that_the_person_has_not_seen(workspace, project):
    workspace.suite("f")
    ann, bob = (start_review(workspace, project, by) for by in ("ann", "bob"))
    entry = ann.find("c0")
    bob.rate(bob.find("c0"), False, "rude")
    for act in lambda each: ann.rate(each, True), ann.take_back, ann.accept_output:
        with pytest.raises(ConflictError, match="bob rated this bad meanwhile"):
            act(entry)
    assert ann.find("c0").rating.note == "rude"


def test_a_failed_write_of_the_data_set_leaves_the_earlier_rating(workspace, project, monkeypatch):
    def refuse(*_):
        raise ConfigError("cannot be written")

    workspace.suite("f")
    review = start_review(workspace, project)
    review.rate(review.find("c0"), False, "rude")
    monkeypatch.setattr(DatasetEditor, "save", refuse)
    with pytest.raises(ConfigError, match="cannot be written"):
        review.accept_output(review.find("c0"))
    assert review.find("c0").rating.note == "rude"


def test_taking_back_keeps_a_later_edit_of_the_ground_truth(workspace, project):
    workspace.suite("p", dataset="cases.csv")
    header = "id,group_id,input.say,expected.label\n"
    data = workspace.write("cases.csv", f"{header}a,g,no,yes\nb,g,nay,yes\n")
    review = start_review(workspace, project)
    review.accept_output(review.find("a"), whole_group=True)
    data.write_text(data.read_text().replace("nay,no", "nay,edited"))
    assert review.take_back(review.find("a")) == ["a"]
    assert data.read_text() == f"{header}a,g,no,yes\nb,g,nay,edited\n"


def test_an_output_joins_a_list_of_accepted_answers(workspace, project):
    row = {"id": "a", "input": {"say": "aye"}, "expected": {"label": ["yes", "yep"]}}
    workspace.suite([row], evaluators=[EXACT | {"any_of": True}])
    data = workspace.path / "cases.jsonl"
    before, review = data.read_text(), start_review(workspace, project)
    review.accept_output(review.find("a"))
    assert '["yes", "yep", "aye"]' in data.read_text()
    review.take_back(review.find("a"))
    assert data.read_text() == before


def test_the_history_marks_a_summary_that_it_could_not_update(workspace, project):
    def summarize(budget_s):
        [listing] = update_listings(project, project.runs.history(), budget_s)
        return listing.summary

    workspace.suite("pf")
    review = start_review(workspace, project)
    review.rate(review.find("c1"), True)
    assert summarize(budget_s=0)["outdated"]
    assert summarize(budget_s=60)["headline"]["estimate"] == 1
    assert "outdated" not in summarize(budget_s=0)
    workspace.write("oloproof.ratings.jsonl", "<<<<<<< HEAD")
    assert summarize(budget_s=60)["undecidable"]
