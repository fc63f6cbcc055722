"""A saved run and a store as format 1 wrote them. Every release must open them: never remake them.

Six cases in three groups, with two replicates. In the saved run, which is also the store's first,
c1 and c3 miss. The store's second run fixes them.
"""

import shutil
from pathlib import Path

from pytest_oloproof.store.location import store_path
from pytest_oloproof.store.project import Project
from pytest_oloproof.store.saved import load_saved

FILES = Path(__file__).with_name("format1")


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
