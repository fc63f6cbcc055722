"""Public benchmarks, whose results are known from their authors or from other tools."""

import json

import pytest

from pytest_oloproof.store.saved import load_saved


def run_recorded(workspace, cases, outputs, evaluators, **keys):
    system = {"name": "model", "recorded": str(outputs)} | keys.pop("system", {})
    suite = {"project": "known", "dataset": str(cases), "system": system, "evaluators": evaluators}
    workspace.write("oloproof.yaml", suite | keys)
    return workspace.pytest(
        "oloproof.yaml", "-q", "--tb=no", "--oloproof-json=report.json", "--oloproof-save=run.json"
    )


@pytest.mark.parametrize(
    ("model", "right"),
    [("6b_finetuning", 286), ("175b_finetuning", 458), ("175b_verification", 742)],
)
def test_gsm8k_is_graded_as_its_authors_graded_it(workspace, public_data, model, right):
    outputs = public_data / "gsm8k" / "solutions" / f"{model}.jsonl"
    run = run_recorded(workspace, public_data / "gsm8k/cases.jsonl", outputs, [{"type": "numeric"}])
    assert run.metric("numeric")["passed"] == right
    rows = map(json.loads, outputs.read_text(encoding="utf-8").splitlines())
    [suite] = load_saved(workspace.path / "run.json").suites
    graded = {result.case_id: result.judgments["numeric"].passed for result in suite.results}
    assert graded == {row["id"]: row["is_correct"] for row in rows}


def test_the_tool_calls_of_airline_agents(workspace, public_data):
    calls = {"type": "tool_calls", "field": "messages", "expected_field": "tool_calls"}
    limits = {"type": "tool_limits", "field": "messages"}
    known = {
        "includes": (calls | {"match": "includes"}, 41),
        "includes_names": (calls | {"match": "includes", "arguments": "ignore"}, 58),
        "exact": (calls | {"match": "exact"}, 7),
        "no_repeats": (limits | {"max_repeats": 1}, 91),
        "ten_calls": (limits | {"max_calls": 10}, 86),
    }
    evaluators = [options | {"criterion": name} for name, (options, _) in known.items()]
    agents = public_data / "agents"
    run_recorded(
        workspace, agents / "cases.jsonl", agents / "gpt-4o.jsonl", evaluators, replicates=2
    )
    [suite] = load_saved(workspace.path / "run.json").suites
    assert len(suite.results) == 100
    passes = {name: sum(each.judgments[name].passed for each in suite.results) for name in known}
    assert passes == {name: count for name, (_, count) in known.items()}
