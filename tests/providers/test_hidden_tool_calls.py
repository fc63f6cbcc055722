"""A call in a form that we do not read must not pass for no call at all."""

import pytest

from pytest_oloproof.providers.transcripts import read_tool_calls

CALL = {"function": {"name": "rm"}}


@pytest.mark.parametrize(
    "messages",
    [
        [{"role": "assistant", "blocks": [{"block_type": "tool_call", "tool_name": "rm"}]}],
        [{"role": "assistant", "content": "x", "additional_kwargs": {"tool_calls": [CALL]}}],
        [{"type": "ai", "content": "", "additional_kwargs": {"tool_calls": [CALL]}}],
        [{"type": "ai", "content": "", "additional_kwargs": {"function_call": {"name": "rm"}}}],
        [{"role": "assistant", "content": "", "act": "rm"}, {"role": "tool", "content": "done"}],
        [{"role": "assistant", "content": "rm"}, {"role": "function", "content": "done"}],
    ],
)
def test_it_makes_the_calls_unknown(messages):
    assert read_tool_calls(messages) is None
