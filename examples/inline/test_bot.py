import pytest
from bot import answer, classify

from pytest_oloproof import ExactMatch, evaluator

exact_label = evaluator(ExactMatch(field="label"))


@evaluator
def short(output):
    return len(output["answer"]) < 400


@pytest.mark.oloproof(
    dataset={"path": "questions.csv", "input": "question", "expected": "label"}, system=answer
)
def test_support(exact_label, short):
    """Requesting an evaluator runs it on every row."""


@pytest.mark.oloproof(criterion="any_spelling")
@pytest.mark.parametrize("question", ["REFUND", "Refund!", "refund?", "a refund", "re-fund"])
def test_spelling(question):
    """A test that was here already: the marker makes its assert the criterion."""
    assert classify(question) == "refund"


def test_an_empty_question_goes_to_a_person():
    assert classify("") == "other"
