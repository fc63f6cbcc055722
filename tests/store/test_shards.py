"""Saved files, whole and damaged, and shards."""

import json
from dataclasses import replace

import pytest
from harness import floor
from hypothesis import given
from hypothesis import strategies as st
from made_runs import RIGHT, run, suite, verdict

from pytest_oloproof.errors import ConfigError
from pytest_oloproof.model.run import EarlyLook
from pytest_oloproof.store.saved import from_saved_text, load_saved, saved_text
from pytest_oloproof.store.shards import merged

SAVED = run(suite("ppfm ?x-- pp", 2))
TEXT = saved_text(SAVED)
FIRST = run(suite("pp--", identity={"code": "1"}, reads={"prompt": "1"}), name="run_a")


@pytest.mark.parametrize(
    "text",
    [TEXT, "\ufeff" + TEXT.replace("\n", "\r\n"), json.dumps(json.loads(TEXT), indent=2)],
)
def test_a_saved_run_comes_back_whole_however_it_is_laid_out(tmp_path, text):
    (tmp_path / "run.json").write_bytes(text.encode())
    assert load_saved(tmp_path / "run.json") == SAVED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a whole saved run"),
        (TEXT[:-20], "not a whole saved run"),
        (TEXT.replace('"cases":[', '"cases":[\n<<<<<<< HEAD'), "not a whole saved run"),
        ('{"format": 1, "gate": {}}', "not a run as --oloproof-save writes it"),
        ("[" * 100_000, "not a run as --oloproof-save writes it"),
        (TEXT.replace('_run":2', '_run":3'), "format 3; upgrade"),
        (TEXT.replace(":false", ":true"), "edited or merged"),
    ],
    ids=range(7),
)
def test_a_damaged_file_is_refused(text, message):
    with pytest.raises(ConfigError, match=message):
        from_saved_text(text)


@given(st.integers(0, len(TEXT) - 1), st.integers(0, 200), st.sampled_from(["", "0", '"', "null"]))
def test_no_damage_goes_unnoticed(start, length, inserted):
    try:
        loaded = from_saved_text(TEXT[:start] + inserted + TEXT[start + length :])
    except ConfigError:
        return
    assert loaded == SAVED


def test_shards_in_any_order_are_the_whole_run():
    shards = [("a", FIRST), ("b", run(suite("--fp", identity={"code": "1"}), name="run_b"))]
    forward, backward = merged(shards), merged(shards[::-1])
    assert (forward.id, forward.suites) == (backward.id, backward.suites)
    assert forward.suites[0].results == suite("ppfp").results


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (FIRST, "given twice"),
        (run("-ppp"), "another shard has run these cases too: c1"),
        (run("--pp", commit="abc"), "another commit"),
        (run("--ppp"), "in its cases"),
        (run(suite("----pppp", 2)), "in its replicates"),
        (run(suite("--pp", system="v2")), "in its system"),
        (run(suite("--pp", criteria=(replace(RIGHT, definition={"type": "x"}),))), "criteria"),
        (run(suite("--pp", identity={"code": "2"})), "another system than the other shards: code"),
        (run(suite("--pp", reads={"prompt": "2"})), "it read another prompt"),
        (run(suite("--pp", looks=(EarlyLook(4, 1),))), "early stopping"),
    ],
)
def test_a_doubled_or_mismatched_shard_is_refused(other, message):
    with pytest.raises(ConfigError, match=f"b.json: shard: .*{message}"):
        merged([("a.json", FIRST), ("b.json", other)])


def test_an_unfinished_shard_makes_the_run_partial():
    whole = merged([("a", FIRST), ("b", run("--pp", status="interrupted"))])
    assert verdict(whole, floor(0.1), block_on_partial_run=False).exit_code == 5


def test_shards_through_pytest_under_the_most_lenient_policy(workspace):
    workspace.suite("ppp ppf " * 6)
    lenient = {"block_on": [], "block_on_partial_run": False, "early_stopping": True}
    workspace.policy(floor(0.3), cluster_weighting="group", **lenient)
    for number in 1, 2, 3:
        workspace.gate(f"--oloproof-shard={number}/3", f"--oloproof-save={number}.json")
    assert len(workspace.calls()) == 36
    workspace.gate("-k", "conv0", "--oloproof-save=most.json")
    workspace.gate("-k", "not conv0", "--oloproof-save=rest.json")
    whole = workspace.gate()
    for names, code in {
        "1 2 3": 0,
        "rest most": 0,
        "1 3": 5,
        "most": 5,
        "1 2 3 3": 2,
        "1 2 3 rest": 2,
    }.items():
        gated = workspace.command("gate", "--json", *(f"{name}.json" for name in names.split()))
        assert (gated.code, gated.report["complete"]) == (code, code == 0), names
        assert code or gated.report["metrics"] == whole.report["metrics"]

    workspace.write("app.py", (workspace.path / "app.py").read_text() + "LIMIT = 1\n")
    workspace.gate("--oloproof-shard=3/3", "--oloproof-save=3.json")
    stale = workspace.command("gate", "1.json", "2.json", "3.json")
    assert (stale.code, "3.json: shard: it ran another system" in stale.text) == (2, True)


def test_shards_of_other_recorded_outputs_are_refused(workspace):
    workspace.policy(floor(0.1))
    for number, letters in (1, "pfpf"), (2, "fpfp"):
        workspace.recorded(letters)
        workspace.gate(f"--oloproof-shard={number}/2", f"--oloproof-save={number}.json")
    assert workspace.command("gate", "1.json", "2.json").code == 2
