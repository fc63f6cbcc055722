"""A loopback server that speaks the model APIs, whole and streamed, to the providers' real SDKs.

    with serving_models() as server:
        server.say = lambda request: Say("Paris", tool_calls=[("look_up", {"q": "France"})])
        OpenAI(base_url=f"{server.url}/v1", api_key="k").chat.completions.create(...)
        assert len(server.take()) == 1

Anthropic's and Google's clients take `server.url` as it is. `say` may also return plain text, or
any fault of fake_service.py, such as `reply(429)`.
"""

import json
from contextlib import contextmanager
from typing import NamedTuple

from fake_service import serving

EMBEDDING = [0.25, 0.5]


class Say(NamedTuple):
    """What the model answers."""

    text: str = ""
    tool_calls: tuple = ()  # of (name, arguments)
    input_tokens: int = 10
    output_tokens: int = 5
    ending: str | None = None  # in the API's own word, such as `length`
    breaks_off: bool = False  # a stream lacks its second half
    stream_error: object = None  # a stream has this event in place of its second half


@contextmanager
def serving_models():
    with serving() as server:
        server.say = lambda request: "Paris"
        server.answer = lambda request: answer_as_model(request, server.say(request))
        yield server


def answer_as_model(request, said):
    """The answer for a `Service`, in the form of the API that the request's path belongs to."""
    if callable(said):
        return said
    said = Say(said) if isinstance(said, str) else said
    path, _, query = request.path.partition("?")
    model = request.body.get("model") or path.rpartition("/")[2].partition(":")[0]
    if path.endswith(("/embeddings", ":embedContent", ":batchEmbedContents", ":predict")):
        return _embeddings(path, model, said)
    whole, events = next(api for end, api in _APIS.items() if path.endswith(end))(model, said)
    if not (request.body.get("stream") or ":stream" in path):
        return whole
    if said.breaks_off or said.stream_error:
        events = events[: len(events) // 2] + [said.stream_error] * bool(said.stream_error)
    if ":streamGenerate" in path and "alt=sse" not in query:
        return events
    return _event_stream(events)


def _event_stream(events):
    def send(handler):
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
            chunk = f"{name}data: {data}\n\n".encode()
            handler.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        handler.wfile.write(b"0\r\n\r\n")

    return send


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def openai_chat(model, said):
    """A whole reply, and the events of the same reply as a stream. So are the three below."""
    calls = [
        {"id": f"call_{n}", "type": "function"}
        | {"function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (name, arguments) in enumerate(said.tool_calls)
    ]
    ending = said.ending or ("tool_calls" if calls else "stop")
    usage = {"prompt_tokens": said.input_tokens, "completion_tokens": said.output_tokens}
    usage["total_tokens"] = sum(usage.values())
    head = {"id": "chatcmpl-1", "created": 1, "model": model}
    message = {"role": "assistant", "content": said.text or None, "tool_calls": calls or None}
    choice = {"index": 0, "message": message, "finish_reason": ending}
    whole = head | {"object": "chat.completion", "choices": [choice], "usage": usage}

    deltas = [{"role": "assistant"}, *({"content": half} for half in _halves(said.text))]
    for n, call in enumerate(calls):
        first, second = _halves(call["function"]["arguments"])
        opening = call | {"index": n, "function": call["function"] | {"arguments": first}}
        deltas += [{"tool_calls": [opening]}]
        deltas += [{"tool_calls": [{"index": n, "function": {"arguments": second}}]}]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": ending})
    head |= {"object": "chat.completion.chunk"}
    events = [head | {"choices": [each]} for each in choices]
    return whole, [*events, head | {"choices": [], "usage": usage}, "[DONE]"]


def openai_responses(model, said):
    part = {"type": "output_text", "text": said.text, "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    calls = [
        {"type": "function_call", "id": f"fc_{n}", "call_id": f"call_{n}", "name": name}
        | {"arguments": json.dumps(arguments)}
        for n, (name, arguments) in enumerate(said.tool_calls)
    ]
    whole = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "incomplete" if said.ending else "completed",
        "error": None,
        "incomplete_details": {"reason": said.ending} if said.ending else None,
        "output": [message | {"content": [part]}, *calls],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": said.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": said.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": said.input_tokens + said.output_tokens,
        },
    }
    begun = whole | {"status": "in_progress", "output": [], "usage": None}
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    events = [
        ("created", {"response": begun}),
        ("output_item.added", {"output_index": 0, "item": message | {"content": []}}),
        ("content_part.added", place | {"part": part | {"text": ""}}),
        *(("output_text.delta", place | {"delta": half}) for half in _halves(said.text)),
        *(
            ("output_item.done", {"output_index": n, "item": item})
            for n, item in enumerate(whole["output"])
        ),
        (whole["status"], {"response": whole}),
    ]
    return whole, [
        {"type": f"response.{name}", "sequence_number": n} | fields
        for n, (name, fields) in enumerate(events)
    ]


def anthropic(model, said):
    blocks = [{"type": "text", "text": said.text}] + [
        {"type": "tool_use", "id": f"call_{n}", "name": name, "input": arguments}
        for n, (name, arguments) in enumerate(said.tool_calls)
    ]
    ending = {"stop_reason": said.ending or ("tool_use" if said.tool_calls else "end_turn")}
    usage = {"input_tokens": said.input_tokens, "output_tokens": said.output_tokens}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}
    begun = head | {"content": [], "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty = block | {"text": ""}
            deltas = [{"type": "text_delta", "text": half} for half in _halves(said.text)]
        else:
            empty, halves = block | {"input": {}}, _halves(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
        events += [
            {"type": "content_block_start", "index": index, "content_block": empty},
            *({"type": "content_block_delta", "index": index, "delta": each} for each in deltas),
            {"type": "content_block_stop", "index": index},
        ]
    events += [
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": said.output_tokens}},
        {"type": "message_stop"},
    ]
    return head | ending | {"content": blocks, "usage": usage}, events


def gemini(model, said):
    def piece(parts, output_tokens, **ending):
        usage = {"promptTokenCount": said.input_tokens, "candidatesTokenCount": output_tokens}
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "index": 0} | ending],
            "usageMetadata": usage | {"totalTokenCount": sum(usage.values())},
            "modelVersion": model,
        }

    calls = [
        {"functionCall": {"id": f"call_{n}", "name": name, "args": arguments}}
        for n, (name, arguments) in enumerate(said.tool_calls)
    ]
    first, second = _halves(said.text)
    whole, last = (
        piece([{"text": text}, *calls], said.output_tokens, finishReason=said.ending or "STOP")
        for text in (said.text, second)
    )
    return whole, [piece([{"text": first}], 1), last]


def _embeddings(path, model, said):
    if path.endswith(":embedContent"):
        return {"embedding": {"values": EMBEDDING}}
    if path.endswith(":batchEmbedContents"):
        return {"embeddings": [{"values": EMBEDDING}]}
    if path.endswith(":predict"):
        statistics = {"token_count": said.input_tokens}
        return {"predictions": [{"embeddings": {"values": EMBEDDING, "statistics": statistics}}]}
    return {
        "object": "list",
        "model": model,
        "data": [{"object": "embedding", "index": 0, "embedding": EMBEDDING}],
        "usage": {"prompt_tokens": said.input_tokens, "total_tokens": said.input_tokens},
    }


_APIS = {
    "/chat/completions": openai_chat,
    "/responses": openai_responses,
    "/messages": anthropic,
    (":rawPredict", ":streamRawPredict"): anthropic,
    (":generateContent", ":streamGenerateContent"): gemini,
}
