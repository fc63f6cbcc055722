"""What a run learns of its judges: which evaluators ask a model, and their calibration."""

import pytest
from harness import floor, rows

from pytest_oloproof.store.project import Project

ASKING = """
    import app, pytest, requests
    from pytest_oloproof import evaluator

    def ask_model():
        body = {{"model": "m", "messages": [{{"role": "user", "content": "Is it good?"}}]}}
        return requests.post("{url}/v1/chat/completions", json=body).ok

    @evaluator({keywords})
    def right(output):
        return ask_model()

    @pytest.mark.oloproof(dataset="cases.jsonl", system=app.answer, criterion="body")
    def test_bot(right):
        assert ask_model()
"""
REPLY = {"choices": [{"message": {"role": "assistant", "content": "Yes"}, "finish_reason": "stop"}]}


@pytest.mark.parametrize(
    ("keywords", "options", "policy", "state"),
    [
        ("", (), {}, "INSUFFICIENT_EVIDENCE"),
        ("", ("-n2",), {}, "INSUFFICIENT_EVIDENCE"),
        ("", (), {"early_stopping": True}, "INSUFFICIENT_EVIDENCE"),
        ("model_judge=False", (), {}, "PASS"),
    ],
)
def test_an_evaluator_that_asks_a_model_is_a_judge_but_a_body_is_not(
    workspace, service, keywords, options, policy, state
):
    service.answer = lambda request: REPLY
    workspace.suite("p" * 60)
    (workspace.path / "oloproof.yaml").unlink()
    workspace.write("test_bot.py", ASKING.format(url=service.url, keywords=keywords))
    workspace.policy(floor(0.5), floor(0.5, "body") | {"id": "body"}, **policy)

    outcome = workspace.gate(*options)

    assert (outcome.decisions["floor"][0], outcome.decisions["body"][0]) == (state, "PASS")


@pytest.mark.parametrize("options", [(), ("-n2",)])
def test_a_judge_grades_its_calibration_examples_too(workspace, options):
    conftest = """
        from pytest_oloproof import Evaluator

        class Opinion(Evaluator):
            type = "opinion"

            def judge(self, case, value):
                return {"yes": True, "no": False}[value]

        def pytest_oloproof_evaluators():
            return [Opinion]
    """
    examples = [
        {"input": "a", "output": {"label": "yes"}, "label": "good"},
        {"input": "b", "output": "yes", "label": "bad"},
        {"input": "c", "output": "no", "label": "bad"},
        {"input": "d", "output": "what?", "label": "good"},
    ]
    judge = {
        "type": "opinion",
        "field": "label",
        "model_judge": True,
        "calibration": "labels.jsonl",
    }
    workspace.suite(rows("pppp"), evaluators=[judge])
    workspace.write("conftest.py", conftest)
    workspace.write("labels.jsonl", examples)

    workspace.pytest("oloproof.yaml", *options)

    project = Project(workspace.path)
    [criterion] = project.find("latest").suites[0].criteria
    project.close()
    verdicts = [(each.good, each.judge_passed) for each in criterion.calibration]
    assert verdicts == [(True, True), (False, True), (False, False), (True, None)]
