"""Google's Gemini API, on its own host and on Vertex AI.

Its fields have two spellings: `functionCall` on the wire, and `function_call` in the Python SDK.
The server accepts both.
"""

import json
import re
from functools import lru_cache
from typing import Any

from pytest_oloproof.model.trace import Message
from pytest_oloproof.providers.reading import (
    Completion,
    Json,
    content_text,
    fields_in_use,
    first_unknown,
    message_role,
    number_at,
    object_at,
    objects_at,
    split_turn,
    system_prompt,
    text_at,
    tool_call,
    words,
)

_PURE_FIELDS = words(
    "cache_control contents generation_config labels model output_config safety_settings "
    "service_tier store system_instruction tool_config tools "
    # embeddings
    "content embed_content_config instances output_dimensionality parameters requests task_type "
    "title"
)
_PURE_TOOLS = ("function_declarations", "computer_use")


def snake_keys(data: Any) -> Json:
    """One level only, since deeper keys may be the user's own."""
    return {_snake_case(name): value for name, value in object_at(data).items()}


@lru_cache(maxsize=256)
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])[A-Z]", r"_\g<0>", name).lower()


def _parts(content: Any) -> list[Json]:
    return [snake_keys(part) for part in objects_at(content, "parts")]


def server_state(body: Json) -> str | None:
    body = snake_keys(body)
    contents = [
        *objects_at(body, "contents"),
        *(body.get(name) for name in ("system_instruction", "content")),
        *(request.get("content") for request in objects_at(body, "requests")),
    ]
    parts = [part for content in contents for part in _parts(content)]
    parts += [inner for part in parts for inner in _parts(part.get("function_response"))]
    media = (each.keys() & {"image", "video"} for each in objects_at(body, "instances"))
    if any(part.get("file_data") for part in parts) or any(media):
        return "a file or URL"
    tools = (name for tool in objects_at(body, "tools") for name in fields_in_use(snake_keys(tool)))
    return first_unknown("field", fields_in_use(body), _PURE_FIELDS) or first_unknown(
        "tool", tools, _PURE_TOOLS
    )


def request_messages(body: Json) -> list[Message]:
    body = snake_keys(body)
    prompt = system_prompt(objects_at(body, "system_instruction", "parts"))
    return prompt + [each for turn in objects_at(body, "contents") for each in read_turn(turn)]


def read_turn(data: Json) -> list[Message]:
    results = [
        Message(
            role="tool",
            text=json.dumps(result.get("response"), ensure_ascii=False),
            tool_call_id=text_at(result, "id") or None,
        )
        for part in _parts(data)
        for result in objects_at(part, "function_response")
    ]
    return split_turn(results, _read_message(data))


def _read_message(data: Json) -> Message:
    parts = _parts(data)
    return Message(
        role=message_role(text_at(data, "role")),
        text=content_text(parts),
        tool_calls=tuple(
            tool_call(text_at(call, "name"), call.get("args") or {}, text_at(call, "id"))
            for part in parts
            for call in objects_at(part, "function_call")
        ),
    )


def read_completion(body: Json) -> Completion | None:
    if blocked := _block_reason(body):
        return Completion(Message(role="assistant"), blocked)
    candidate = snake_keys(next(iter(objects_at(body, "candidates")), {}))
    ending = text_at(candidate, "finish_reason")
    if not ending and not _parts(candidate.get("content")):
        return None
    message = _read_message(object_at(candidate, "content") | {"role": "model"})
    return Completion(message, None if ending in ("", "STOP") else ending)


def _block_reason(body: Json) -> str:
    return text_at(snake_keys(snake_keys(body).get("prompt_feedback")), "block_reason")


def join_stream(events: list[Json]) -> tuple[Json, bool]:
    """Each event has the form of a whole reply, and its usage is the total so far."""
    body = {name: value for event in events for name, value in event.items()}
    candidates = [
        candidate
        for event in events
        for candidate in objects_at(event, "candidates")
        if not number_at(candidate, "index")
    ]
    parts = [part for each in candidates for part in objects_at(each, "content", "parts")]
    ending = next(filter(None, (text_at(each, "finishReason") for each in candidates)), "")
    body["candidates"] = [{"content": {"parts": parts}, "finishReason": ending}]
    return body, bool(ending or _block_reason(body))
