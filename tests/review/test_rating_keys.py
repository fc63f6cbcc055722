"""A rating belongs to the answer that was rated."""

from contextlib import closing
from dataclasses import replace

from harness import at_most
from made_runs import RIGHT, changed, run, suite

from pytest_oloproof.model.rating import identify_answers
from pytest_oloproof.model.run import Execution
from pytest_oloproof.model.trace import Message, ModelRequest, ToolCall
from pytest_oloproof.review.session import Review
from pytest_oloproof.store.project import Project

TEST_BODY = """
import pytest

@pytest.mark.oloproof(criterion="right")
@pytest.mark.parametrize("question", ["a"])
def test_bot(question):
    offers_refund = "refund" in open("answer.txt").read()
    assert offers_refund
"""


def test_a_rating_of_a_test_body_holds_for_its_own_run_alone(workspace):
    workspace.write("test_bot.py", TEST_BODY)
    workspace.write("answer.txt", "We will give your money back.")
    workspace.policy(at_most(0))
    assert workspace.gate("--oloproof-save=rated.json").code == 1
    assert "this run only" in workspace.command("review", "--case=a", "--good").text
    workspace.write("answer.txt", "Go away.")
    assert workspace.gate().code == 1
    codes = [workspace.command("gate", name).code for name in ("latest", "latest~1", "rated.json")]
    assert codes == [1, 0, 0]


def test_replicates_and_systems_share_a_rating_only_where_an_output_shows_the_answer(tmp_path):
    def rated_after_one_rating(output):
        suites = (
            changed(
                suite("ff", 2, system_name=name),
                lambda _, result: result._replace(execution=Execution(output)),
            )
            for name in ("small", "large")
        )
        with closing(Project(tmp_path)) as project:
            review = Review(project, identify_answers(run(*suites)), "me")
            review.rate(review.find("c0", replicate=1, system="large"), True)
            return [each.rating is not None for each in review.entries()]

    assert rated_after_one_rating(None) == [False, False, False, True]
    assert rated_after_one_rating("") == [True] * 4


def test_a_rating_of_tool_calls_lapses_when_they_change(tmp_path):
    def calling(name, city, call_id):
        call = ToolCall(name=name, arguments={"city": city}, id=call_id)
        trace = (ModelRequest(host="h", reply=Message(role="assistant", tool_calls=(call,))),)
        made = suite("f", criteria=(replace(RIGHT, reads_trace=True),))
        return run(changed(made, lambda _, r: r._replace(execution=Execution("Done", trace=trace))))

    with closing(Project(tmp_path)) as project:
        review = Review(project, calling("book", "Oslo", "1"), "me")
        review.rate(review.find("c0"), True)
        later = ("book", "Oslo", "2"), ("book", "Rome", "1"), ("cancel", "Oslo", "1")
        holds = [bool(Review(project, calling(*each), "me").find("c0").rating) for each in later]
    assert holds == [True, False, False]
