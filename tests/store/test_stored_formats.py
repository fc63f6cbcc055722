"""Files as each format wrote them. Every release must open them: never remake them.

`format1` has six cases in three groups, with two replicates. In the saved run, which is also the
store's first, c1 and c3 miss. The store's second run fixes them.

`format1_full` and `format2_full` have three runs of one project: a baseline and a candidate with a
model judge, SQL, a custom evaluator and a marked test, all with ratings, and then a run that
stopped early. `verdicts.json` has what `gate` said of each when they were written.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import pytest
from made_runs import run

from pytest_oloproof.cli.main import main
from pytest_oloproof.model.rating import identify_answers
from pytest_oloproof.model.values import plain
from pytest_oloproof.store.location import store_path
from pytest_oloproof.store.project import Project
from pytest_oloproof.store.records import RecordCodec
from pytest_oloproof.store.saved import from_saved_text, load_saved, saved_text

FILES = Path(__file__).with_name("format1")
FULL = ["format1_full", "format2_full"]
ADD_A_RUN = """
import os, pathlib, sys
from pytest_oloproof.store.project import Project
project = Project(pathlib.Path())
if sys.argv[1:]:
    with project.database.writing() as connection:
        connection.execute("CREATE TABLE spill AS SELECT randomblob(9000000)")
        os.kill(os.getpid(), 9)
project.runs.save(project.new_run(), {})
"""


@pytest.fixture
def restore(tmp_path, monkeypatch):
    def restore(name):
        shutil.copytree(FILES.with_name(name), tmp_path, dirs_exist_ok=True)
        store_path(tmp_path).parent.mkdir()
        (tmp_path / "store.sqlite").rename(store_path(tmp_path))
        return closing(Project(tmp_path))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.disable", lambda: None)
    return restore


def stored_format():
    with closing(sqlite3.connect(store_path(Path()))) as store:
        return store.execute("PRAGMA user_version").fetchone()[0]


def assert_same_verdicts(capsys):
    for reference, then in json.loads(Path("verdicts.json").read_text()).items():
        code = main(["gate", reference, "--json"])
        now = json.loads(capsys.readouterr().out)
        # The stored labels now correct the judge. The candidate changed 10 of the labelled outputs.
        if reference == "latest~1":
            then["exit_code"] = 3
            then["decisions"]["agrees"] = ["INSUFFICIENT_EVIDENCE", "evaluator_not_validated"]
        elif reference != "latest":
            [judged] = [each for each in now["metrics"] if each["name"] == "agrees"]
            assert (judged["correction"]["basis"], judged["correction"]["labels"]) == ("sample", 30)
            then["estimates"]["metrics/agrees"][1:] = judged["lower"], judged["upper"]
        assert code == then["exit_code"]
        assert {d["rule"]: [d["state"], *d["reasons"]] for d in now["decisions"]} == then[
            "decisions"
        ]
        assert [[each["agreed"], each["rated"]] for each in now["judges"]] == then["judges"]
        assert [each["ran"] for each in now["early_stopping"]] == then["early_stopping"]
        assert {
            f"{among}/{each['name']}": pytest.approx(
                [each[k] for k in ("estimate", "lower", "upper")]
            )
            for among in ("metrics", "differences")
            for each in now[among]
            if "f1" not in each["name"]  # these metrics are newer than the files
        } == then["estimates"]


@pytest.mark.parametrize("name", FULL)
def test_the_verdicts_are_the_same_before_and_after_a_write(restore, capsys, name):
    with restore(name) as project:
        before = store_path(Path()).read_bytes()
        assert_same_verdicts(capsys)
        assert store_path(Path()).read_bytes() == before
        project.runs.save(run("pf"), {}, listed=False)
        project.runs.prune(3)
    assert stored_format() == 2
    assert_same_verdicts(capsys)


@pytest.mark.parametrize("name", FULL)
def test_a_run_opens_with_its_details_and_declarations(restore, name):
    with restore(name) as project:
        stored = project.find("latest~1")
        suite, _ = stored.find_case("c3")
        label, agrees, rows, length = suite.criteria
        assert (label.labels.casefold, label.truth.output_path) == (True, "label")
        assert [each.can_judge_again for each in suite.criteria] == [True, False, True, False]
        assert (agrees.is_model_judge, agrees.instructions) == (True, "Does it agree?")
        assert (rows.details_view, length.details_view) == ("tables", "data")
        assert stored.find_case("bob")[0].criteria[0].is_test_body
        judgments = [each.judgments for each in suite.results]
        assert judgments[3]["rows"].details["expected"]["rows"] == [["ROW-ONE"], ["ROW-TWO"]]
        assert judgments[3]["length"].details == {"letters": ["y", "e", "s"]}
        assert (judgments[5]["rows"].fault, judgments[6]["length"].fault) == (
            "ground_truth",
            "score_range",
        )
        assert suite.results[7].execution.output["notes"] == "long " * 200
        text = saved_text(stored)
        assert ("letters" in text, '"marks"' in text) == (True, False)
        assert saved_text(from_saved_text(text)) == text


def test_a_format_1_rating_of_a_test_body_does_not_carry_to_a_new_run(restore):
    with restore("format1_full") as project:
        rated = project.find("latest~1")
        again = identify_answers(replace(rated, id="run_again"))
        for stored, outcome in (rated, "passed"), (again, "missed"):
            [body] = [each for each in project.rated_suites(stored) if each.name == "body"]
            assert body.results[1].outcome == outcome


def test_a_format_2_trace_opens_whole(restore):
    with restore("format2_full") as project:
        suite, _ = project.find("latest~1").find_case("c7")
        [request] = suite.results[7].execution.trace
    assert (request.model, request.messages[0].text) == ("strict", "PRIVATE PROMPT")
    assert json.loads(request.reply.text)["verdict"] == "pass"


def test_no_stored_field_has_gone_or_changed_its_default():
    """Defaults are not stored, so changing one would change what old files say."""
    frozen = json.loads((FILES.with_name("format2_full") / "defaults.json").read_text())
    for path, defaults in frozen.items():
        now = RecordCodec(resolve_name(path), {}).defaults
        assert {name: plain(now[name]) for name in defaults} == defaults


def test_a_read_only_store_opens_though_its_details_have_expired(restore, capsys, monkeypatch):
    restore("format1_full")
    with closing(sqlite3.connect(store_path(Path()))) as store, store:
        store.execute("UPDATE details SET expires = 0")
    connect = partial(sqlite3.connect, uri=True)  # root may write to any file, whatever its mode
    monkeypatch.setattr("sqlite3.connect", lambda path, **k: connect(f"file:{path}?mode=ro", **k))
    assert_same_verdicts(capsys)
    assert main(["inspect", "latest~1", "--case=c3"]) == 0
    assert ("letters" in capsys.readouterr().out, stored_format()) == (False, 1)


def test_an_upgrade_survives_a_kill_and_several_processes_at_once(restore, capsys):
    with restore("format1_full") as project:
        assert subprocess.run([sys.executable, "-c", ADD_A_RUN, "and die"]).returncode
        assert_same_verdicts(capsys)
        assert stored_format() == 1
        processes = [subprocess.Popen([sys.executable, "-c", ADD_A_RUN]) for _ in range(3)]
        assert [each.wait() for each in processes] == [0, 0, 0]
        assert (len(project.runs.history()), stored_format()) == (6, 2)
        assert (
            project.find("latest~5").suites[0].cases
            == load_saved(Path("baseline.json")).suites[0].cases
        )


def test_the_saved_run_opens_whole():
    saved = load_saved(FILES / "run.json")
    [suite] = saved.suites
    assert (saved.status, saved.user, suite.system) == ("finished", "ci", "bot v1")
    assert (len(suite.cases), len(suite.results), suite.slices) == (6, 12, ("metadata.lang",))
    case, result = suite.cases[1], suite.results[3]
    assert (case.id, case.group_id, case.input, case.metadata) == ("c1", "g0", 1, {"lang": "de"})
    assert (result.case_id, result.replicate) == ("c1", 1)
    assert result.execution.output == {"label": "a", "ids": ["y", "x"]}
    assert result.judgments["right"].explanation == 'expected "b", got "a"'
    assert result.judgments["rank"].score == 0.5


def test_the_store_opens_whole_and_gives_its_verdicts_again(workspace):
    store_path(workspace.path).parent.mkdir()
    shutil.copy(FILES / "store.sqlite", store_path(workspace.path))
    project = Project(workspace.path)
    assert project.find("latest~1") == load_saved(FILES / "run.json")
    project.close()
    gated = workspace.command("gate", "--json")
    assert (gated.code, gated.decisions["count"][0]) == (3, "PASS")
    assert gated.metric("whole", "differences")["estimate"] == 2 / 3
    assert gated.report["flips"][0]["fixed"] == ["c1", "c3"]
    assert workspace.command("gate", FILES / "run.json").code == 1
    assert workspace.command("runs").text.count("run_") == 2
