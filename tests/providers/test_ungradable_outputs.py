"""A mock, or an output with no end, fails its case instead of being graded or filling memory."""

import dataclasses
import itertools
from collections import UserDict
from functools import reduce
from types import SimpleNamespace
from unittest import mock

import pydantic
import pytest
from harness import floor

from pytest_oloproof.calls.failures import UngradableOutput, as_output
from pytest_oloproof.errors import CallFailed
from pytest_oloproof.model.values import plain


@dataclasses.dataclass
class Answer:
    text: object


class Endless(UserDict):
    def items(self):
        return ((str(number), number) for number in itertools.count())


class AnswersEverything:
    def __getattr__(self, name):
        return AnswersEverything


def holding_itself():
    answer = Answer([])
    answer.text.append(answer)
    return answer


def nested(levels, width=1):
    return reduce(lambda inner, _: [inner] * width, range(levels), "text")


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (mock.MagicMock, "a mock"),
        (mock.AsyncMock, "a mock"),
        (lambda: mock.NonCallableMock(spec=dict), "a mock"),
        (lambda: mock.create_autospec(pydantic.BaseModel, instance=True), "a mock"),
        (lambda: {"answers": [Answer(mock.Mock().content)]}, "a mock"),
        (lambda: {mock.Mock(): 1}, "a mock"),
        (lambda: SimpleNamespace(text=mock.Mock(spec=str)), "a mock"),
        (lambda: f"Answer: {mock.MagicMock().chat().choices[0].text}", "a mock"),
        (lambda: [iter([]), mock.Mock()], "a mock"),
        (holding_itself, "holds itself"),
        (AnswersEverything, "nested over 200"),
        (lambda: nested(201), "nested over 200"),
        (lambda: nested(60, width=2), "over 1,000,000 values"),
        (Endless, "over 1,000,000 values"),
        (lambda: ["x" * 10**6] * 10**5, "characters"),
        (lambda: [10**5000], "digits"),
    ],
)
def test_what_cannot_be_graded(make, problem):
    with pytest.raises(UngradableOutput, match=problem):
        as_output(make())


def test_outputs_up_to_the_limits_are_kept_whole():
    shared = {"text": "Use Mock objects, such as <Mock name='x'>"}
    for output in nested(200), [0.5] * 1_000_000, [shared, shared]:
        assert as_output(output) == output


def test_an_object_with_no_text_is_refused_but_can_still_be_copied():
    with pytest.raises(CallFailed, match="holds a generator") as caught:
        as_output({"lines": (line for line in "ab")})

    assert caught.type is CallFailed


def test_a_mock_in_an_input_is_copied_as_its_text():
    client = mock.MagicMock(spec=list)

    assert plain({"client": client}) == {"client": str(client)}


def test_a_patched_client_with_no_return_value_cannot_pass_a_gate(workspace):
    app = "from unittest.mock import MagicMock\ndef answer(_): return MagicMock().chat().text"
    clean = {"type": "regex", "criterion": "clean", "pattern": "secret", "pass_if": "no_match"}
    workspace.suite("p" * 40, app=app, evaluators=[clean])
    workspace.policy(floor(0.8, "clean"))

    outcome = workspace.gate()

    assert (outcome.code, outcome.metric("clean")["observed"]) == (3, 0)
    assert "holds a mock" in outcome.prose
