"""Marked tests and `output` fixtures as calls: side by side, counted, and kept to a budget."""

import pytest
from harness import at_most, rows

HEAD = """
    import asyncio, threading, pytest
    from pytest_oloproof import ExactMatch, evaluator, report_usage
    together = threading.Barrier(4, timeout=20)

    @pytest.fixture(scope="module")
    def limit():
        return 6
"""
SIDE_BY_SIDE = {
    "parameters": """
    @pytest.mark.oloproof(criterion="right", concurrency=4)
    @pytest.mark.parametrize("n", range(8))
    def test_small(n, limit):
        together.wait()
        print("case", n)
        assert 1 / (n - 7) and n < limit
    """,
    "async": """
    @pytest.mark.oloproof(criterion="right", concurrency=4)
    @pytest.mark.parametrize("n", range(8))
    @pytest.mark.asyncio
    async def test_small(n, limit):
        await asyncio.to_thread(together.wait)
        assert 1 / (n - 7) and n < limit
    """,
    "pooled": """
    pytestmark = pytest.mark.oloproof(suite="right", concurrency=4)

    def make(n):
        def test(limit):
            together.wait()
            assert 1 / (n - 7) and n < limit
        return test

    globals().update({f"test_{n}": make(n) for n in range(8)})
    """,
}


@pytest.mark.parametrize("kind", SIDE_BY_SIDE)
def test_bodies_run_side_by_side_and_each_keeps_its_own_outcome(workspace, kind):
    workspace.write("test_bot.py", HEAD + SIDE_BY_SIDE[kind])
    workspace.policy(at_most(2))

    gated, ungated = workspace.gate("-p", "asyncio"), workspace.pytest("-p", "asyncio")

    assert gated.result.parseoutcomes() == {"passed": 6, "missed": 1, "errored": 1}, gated.text
    assert ungated.result.parseoutcomes() == {"passed": 6, "failed": 2}
    assert "6 < 6" in ungated.text
    assert ("case 6" in ungated.text, "case 5" in ungated.text) == (kind == "parameters", False)


def test_a_function_scoped_fixture_keeps_bodies_on_pytests_thread(workspace):
    test = """
    @pytest.mark.oloproof(criterion="right", concurrency=4)
    @pytest.mark.parametrize("n", range(4))
    def test_small(n, tmp_path):
        assert threading.current_thread() is threading.main_thread()
    """
    workspace.write("test_bot.py", HEAD + test)
    workspace.policy(at_most(0))

    outcome = workspace.gate()

    assert outcome.code == 0
    assert "because tmp_path applies to each" in outcome.prose


SPENDERS = {
    "body": """
    @pytest.mark.oloproof(dataset="cases.jsonl", criterion="right", budget={"usd": 1})
    def test_bot():
        report_usage(cost_usd=0.4)
    """,
    "bodies side by side": """
    @pytest.mark.oloproof(dataset="cases.jsonl", budget={"model_calls": 3}, concurrency=4)
    def test_right():
        report_usage(cost_usd=0.4)
    """,
    "output fixture": """
    right = evaluator(ExactMatch(field="label"))

    @pytest.fixture
    def output():
        report_usage(cost_usd=0.4)
        return {"label": "yes"}

    @pytest.mark.oloproof(dataset="cases.jsonl", budget={"usd": 1})
    def test_bot(right): ...
    """,
}


@pytest.mark.parametrize("kind", SPENDERS)
def test_a_budget_stops_a_test_that_makes_its_own_calls(workspace, kind):
    workspace.write("cases.jsonl", rows("p" * 10))
    workspace.write("test_bot.py", HEAD + SPENDERS[kind])
    workspace.policy(at_most(0))

    outcome = workspace.gate()

    assert (outcome.code, outcome.result.parseoutcomes()) == (5, {"passed": 3, "skipped": 7})
    assert "Spent: 3 calls" in outcome.prose
    assert "$1.2000" in outcome.prose
