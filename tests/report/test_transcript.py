import random

import pytest
from made_runs import suite

from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.run import Execution, Result
from pytest_oloproof.model.trace import Message, ModelRequest, ToolCall, Usage
from pytest_oloproof.report import cases
from pytest_oloproof.report.transcript import read_trace, read_value, spoken_text

ASKED, ANSWERED = {"role": "user", "content": "Rain?"}, {"role": "assistant", "content": "No."}
FORMATS = {
    "chat": [
        ASKED,
        {
            "role": "assistant",
            "tool_calls": [{"id": "1", "function": {"name": "sky", "arguments": '{"at":1}'}}],
        },
        {"role": "tool", "tool_call_id": "1", "content": "dry"},
        ANSWERED,
    ],
    "responses": [
        ASKED,
        {"type": "function_call", "call_id": "1", "name": "sky", "arguments": '{"at":1}'},
        {"type": "function_call_output", "call_id": "1", "output": "dry"},
        ANSWERED,
    ],
    "anthropic": [
        ASKED,
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "1", "name": "sky", "input": {"at": 1}}],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "1", "content": "dry"}],
        },
        ANSWERED,
    ],
    "langchain": [
        {"type": "human", "content": "Rain?"},
        {
            "type": "ai",
            "content": "",
            "tool_calls": [{"id": "1", "name": "sky", "args": {"at": 1}}],
        },
        {"type": "tool", "tool_call_id": "1", "content": "dry"},
        {"type": "ai", "content": "No."},
    ],
}


def wrong_call(position, field=None):
    details = {"wrong_call": position, "calls": [], "field": field}
    return {"tools": Judgment(False, "not expected", details=details)}


def agent_trace(calls, window=None):
    """An agent that calls each (tool, result) in turn, and sends its last `window` messages."""
    history = [Message(role="system", text="Be brief."), Message(role="user", text="Go")]
    trace = []
    for number, (tool, result) in enumerate([*calls, (None, None)]):
        made = (ToolCall(name=tool, arguments={"n": number}, id=f"c{number}"),) if tool else ()
        reply = Message(role="assistant", text="" if tool else "Done", tool_calls=made)
        sent = tuple(history[-window:] if window else history)
        trace.append(ModelRequest(host="api", messages=sent, reply=reply))
        history += [reply, Message(role="tool", text=result, tool_call_id=f"c{number}")]
    return tuple(trace)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("field", ["messages", "messages.*.tool_calls"])
def test_every_format_reads_the_same(form, field):
    found, rest = read_value({"messages": FORMATS[form], "cost": 3}, wrong_call(0, field))
    assert [(s.role, s.tool, s.text, s.result, s.wrong) for s in found.steps] == [
        ("user", None, "Rain?", None, None),
        ("call", "sky", '{"at": 1}', "dry", "tools: not expected"),
        ("assistant", None, "No.", None, None),
    ]
    assert rest == {"cost": 3}


@pytest.mark.parametrize(
    "value",
    [[], ["a"], "text", {"ids": [1]}, [{"role": "admin", "name": "Al"}], [{"role": "user"}]],
)
def test_other_values_stay_whole(value):
    assert read_value(value) == (None, value)


def test_a_simulated_users_turns_are_a_transcript():
    found, _ = read_value([{"input": "Hi", "output": {"reply": "Hello", "n": 1}}] * 2)
    assert [(s.role, s.text) for s in found.steps] == [("user", "Hi"), ("assistant", "Hello")] * 2


@pytest.mark.parametrize("seed", range(20))
def test_a_trace_shows_each_step_once(seed):
    draw = random.Random(seed)
    calls = [(draw.choice("ab"), draw.choice(["ok", "no"])) for _ in range(draw.randint(1, 8))]
    trace, wrong = agent_trace(calls, draw.choice([None, 2, 4])), draw.randrange(len(calls))
    steps = read_trace(trace, wrong_call(wrong), prompts=True).steps
    made = [step for step in steps if step.role == "call"]
    assert [(step.tool, step.result) for step in made] == calls
    assert [step for step in steps if step.wrong] == [made[wrong]]
    assert [s.text for s in steps if s.text and s not in made] == ["Be brief.", "Go", "Done"]


def test_a_reply_that_broke_off_and_was_retried_does_not_move_the_mark():
    first, *others = agent_trace([("a", "ok"), ("b", "ok")])
    partial = Message(role="assistant", tool_calls=(ToolCall(name="a"),))
    broken = ModelRequest(host="api", messages=first.messages, reply=partial, error="cut off")
    steps = read_trace((broken, first, *others), wrong_call(1), prompts=True).steps
    assert [step.tool for step in steps if step.wrong] == ["b"]


def test_without_prompts_only_the_replies_are_there():
    found = read_trace(agent_trace([("a", "private")]), wrong_call(0), prompts=False)
    assert found.lacks_prompts
    assert [(s.role, s.result, bool(s.wrong)) for s in found.steps] == [
        ("assistant", None, False),
        ("call", None, True),
        ("assistant", None, False),
    ]


@pytest.mark.parametrize(
    ("given", "title"),
    [
        ({"messages": ["first", "last"]}, "last"),
        ({"messages": FORMATS["chat"]}, "Rain?"),
        ({"history": FORMATS["anthropic"], "user_id": 1234567}, "Rain?"),
        ({"question": "Why?", "context": "a far longer document"}, "Why?"),
        ([1, 2], "[1, 2]"),
    ],
)
def test_a_title_is_what_the_user_said(given, title):
    assert spoken_text(given) == title


def test_inspect_prints_a_trace_as_a_transcript():
    reply = Message(role="assistant", text="Looking", tool_calls=(ToolCall(name="f", arguments=1),))
    asked, usage = Message(role="user", text="Go"), Usage(input_tokens=9)
    answered = (asked, reply, Message(role="tool", text="found"))
    trace = (
        ModelRequest(host="api", model="m", messages=(asked,), reply=reply, usage=usage),
        ModelRequest(host="api", messages=answered, error="429", latency_ms=5, replayed=True),
    )
    result = Result("c", 0, Execution(trace=trace), wrong_call(0))
    assert [line.text for line in cases.trace_lines(result)] == [
        "trace     user      Go",
        "          assistant Looking",
        "                    (m at api · 0 ms · 9 tokens in, 0 out · sent)",
        "          call      f(1)",
        "                    -> found",
        "                    ^ first wrong step. tools: not expected",
        "          assistant 429",
        "                    (a model at api · 5 ms · replayed)",
    ]


def test_inspect_marks_the_first_wrong_turn_of_a_group():
    made = suite("pffp p")
    lines = [line.text.strip() for line in cases.group_lines(made, made.cases[2], 0)]
    assert [line for line in lines if "wrong" in line] == ["^ first wrong step. c1 missed"]
    assert sum("assistant" in line for line in lines) == 3
    assert not list(cases.group_lines(made, made.cases[4], 0))
