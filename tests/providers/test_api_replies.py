"""Reading replies: whole, streamed, broken off, and of shapes that no server should send."""

import json
from functools import reduce
from operator import getitem

import fake_models
import pytest
from fake_models import Say
from hypothesis import given, settings
from hypothesis import strategies as st
from test_api_requests import ANTHROPIC, CHAT, GEMINI, RESPONSES, request_to

from pytest_oloproof.model.trace import ToolCall
from pytest_oloproof.providers.apis import completion_in, read_reply

APIS = {
    fake_models.openai_chat: CHAT,
    fake_models.openai_responses: RESPONSES,
    fake_models.anthropic: ANTHROPIC,
    fake_models.gemini: GEMINI,
}
SAID = Say("Sunny", [("weather", {"city": "Oslo"})])

every_api = pytest.mark.parametrize("api", APIS)
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
anything = scalars | st.lists(scalars) | st.dictionaries(st.text(max_size=5), scalars)
arguments = st.dictionaries(st.text(max_size=5), st.text() | st.integers(), max_size=3)
sayings = st.builds(
    Say,
    ending=st.none(),
    text=st.text(),
    tool_calls=st.lists(st.tuples(st.text(min_size=1), arguments), max_size=3),
    input_tokens=st.integers(1, 10**6),
    output_tokens=st.integers(1, 10**6),
)


def stream_of(events, line_end="\n"):
    texts = (each if each == "[DONE]" else json.dumps(each, ensure_ascii=False) for each in events)
    return "".join(f": ping{line_end}data: {text}{line_end * 2}" for text in texts).encode()


def read(api, body, status=200):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return read_reply(request_to(*APIS[api]), status, {}, body)


@every_api
@quick
@given(said=sayings, line_end=st.sampled_from(["\n", "\r\n", "\r"]))
def test_a_stream_reads_as_the_whole_reply_does(api, said, line_end):
    whole, events = api("m", said)

    reply = read(api, whole)

    assert read(api, stream_of(events, line_end)) == reply
    assert completion_in(whole) == (reply.message, None)
    assert (reply.message.text, reply.complete, reply.error) == (said.text, True, None)
    assert [(call.name, call.arguments) for call in reply.message.tool_calls] == said.tool_calls
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == said[2:4]


@every_api
def test_a_reply_that_breaks_off_is_never_complete_with_less_in_it(api):
    whole, events = api("m", SAID)
    message = read(api, whole).message

    for body in stream_of(events), json.dumps(whole).encode():
        replies = [read(api, body[:length]) for length in range(len(body) + 1)]
        assert replies[-1].complete
        assert all(reply.message == message for reply in replies if reply.complete)


def test_geminis_stream_can_be_a_json_array():
    whole, events = fake_models.gemini("m", SAID)

    assert read(fake_models.gemini, events) == read(fake_models.gemini, whole)
    assert not read(fake_models.gemini, events[:-1]).complete


@pytest.mark.parametrize(
    ("api", "event", "transient"),
    [
        (fake_models.openai_chat, {"error": {"code": 502}}, True),
        (fake_models.openai_chat, {"choices": [{"finish_reason": "error"}]}, True),
        (fake_models.openai_chat, {"error": {"type": "invalid_request_error"}}, False),
        (fake_models.openai_responses, {"type": "error", "code": "server_error"}, True),
        (
            fake_models.openai_responses,
            {"type": "response.failed", "response": {"error": {"code": "invalid_prompt"}}},
            False,
        ),
        (fake_models.anthropic, {"type": "error", "error": {"type": "overloaded_error"}}, True),
        (fake_models.gemini, {"error": {"code": 503, "status": "UNAVAILABLE"}}, True),
    ],
)
def test_an_error_in_the_middle_of_a_stream(api, event, transient):
    reply = read(api, stream_of([*api("m", SAID)[1][:1], event]))

    assert reply.error.startswith("HTTP 200 with an error")
    assert reply.transient is transient


@every_api
def test_a_200_that_is_no_reply_is_an_error(api):
    assert read(api, {"status": "ok"}).error == 'HTTP 200 with no reply in it: {"status": "ok"}'
    assert not read(api, b"<html>Sign in</html>").complete


def test_streamed_calls_that_share_an_index_stay_apart_and_bad_arguments_stay_text():
    pieces = [
        {"index": 0, "id": "a", "function": {"name": "f", "arguments": '{"n":'}},
        {"index": 0, "function": {"arguments": "1}"}},
        {"index": 0, "id": "b", "function": {"name": "g", "arguments": "{oops"}},
    ]
    events = [{"choices": [{"delta": {"tool_calls": [piece]}}]} for piece in pieces]

    assert read(fake_models.openai_chat, stream_of(events)).message.tool_calls == (
        ToolCall(name="f", arguments={"n": 1}, id="a"),
        ToolCall(name="g", arguments="{oops", id="b"),
    )


def paths_in(data, path=()):
    keys = range(len(data)) if type(data) is list else data if type(data) is dict else ()
    for key in keys:
        yield (*path, key)
        yield from paths_in(data[key], (*path, key))


def replaced(data, path, value):
    copy = json.loads(json.dumps(data))
    reduce(getitem, path[:-1], copy)[path[-1]] = value
    return copy


@every_api
@settings(quick, max_examples=15)
@given(odd=anything)
def test_no_value_anywhere_in_a_reply_makes_the_reader_raise(api, odd):
    error = {"error": {"code": 429, "details": [{"retryDelay": "1s", "violations": [{}]}]}}
    whole, events = api("m", SAID)

    for path in paths_in(whole):
        assert read(api, replaced(whole, path, odd)).complete
    for path in paths_in(events):
        assert read(api, stream_of(replaced(events, path, odd))).message.role == "assistant"
    for path in paths_in(error):
        assert read(api, replaced(error, path, odd), status=429).transient


@every_api
@settings(quick, max_examples=15)
@given(odd=anything)
def test_no_value_anywhere_in_a_request_makes_the_reader_raise(api, odd):
    whole = api("m", SAID)[0]
    turns = whole.get("output") or [
        whole.get("choices", [{}])[0].get("message")
        or whole.get("candidates", [{}])[0].get("content")
        or whole
    ]
    url, body = APIS[api]
    body = body | {name: turns for name in ("messages", "input", "contents") if name in body}
    body |= {"tools": [{"type": "mine"}], "unheard_of": 1}

    for path in paths_in(body):
        request = request_to(url, replaced(body, path, odd))
        assert request.stateful or path[0] == "unheard_of"
        assert all(isinstance(message.text, str) for message in request.messages)


@every_api
@quick
@given(body=st.binary(), status=st.sampled_from([200, 204, 302, 400, 500]))
def test_random_bytes_are_never_an_answer(api, body, status):
    reply = read(api, body, status)

    assert reply.error or not reply.complete
