"""OpenAI's chat completions and embeddings, which most other servers copy."""

import re
from collections import defaultdict
from typing import Any

from pytest_oloproof.model.trace import Message, ToolCall
from pytest_oloproof.providers.reading import (
    Completion,
    Json,
    content_text,
    fields_in_use,
    first_unknown,
    is_fetched,
    message_role,
    number_at,
    object_at,
    objects_at,
    text_at,
    tool_call,
    value_at,
    words,
)

_PURE_FIELDS = words(
    # OpenAI's chat completions
    "audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens "
    "max_tokens messages metadata modalities model moderation n parallel_tool_calls prediction "
    "presence_penalty prompt_cache_key prompt_cache_options prompt_cache_retention "
    "reasoning_effort response_format safety_identifier seed service_tier stop store stream "
    "stream_options temperature tool_choice tools top_logprobs top_p user verbosity "
    # embeddings
    "dimensions encoding_format input input_type output_dimension truncate "
    # sampling and formatting options of other servers
    "chat_template_kwargs enable_thinking grammar guided_choice guided_grammar guided_json "
    "guided_regex include_reasoning keep_alive min_p min_tokens options provider random_seed "
    "reasoning reasoning_format repeat_penalty repetition_penalty safe_prompt stop_token_ids "
    "structured_outputs think thinking top_a top_k typical_p usage"
)
_PURE_PARTS = frozenset({"", "text", "refusal", "thinking", "image_url", "input_audio", "file"})
_SEARCHING_MODEL = re.compile(r"search|sonar|compound|:online|@preset")
# Servers have many words of their own for a normal ending, so the early ones are listed.
EARLY_ENDINGS = words(
    "abort content_filter error insufficient_system_resource length max_tokens "
    "model_context_window_exceeded model_length recitation refusal safety"
)


def server_state(body: Json) -> str | None:
    if _SEARCHING_MODEL.search(model := text_at(body, "model")):
        return f"the model `{model}`"
    messages = objects_at(body, "messages")
    parts = [part for message in messages for part in objects_at(message, "content")]
    if any(map(_is_hosted, parts)) or any(value_at(each, "audio", "id") for each in messages):
        return "a file or URL"
    tools = (text_at(tool, "type") for tool in objects_at(body, "tools"))
    return (
        first_unknown("field", fields_in_use(body), _PURE_FIELDS)
        or first_unknown("tool", tools, ("function", "custom"))
        or first_unknown("content", (text_at(part, "type") for part in parts), _PURE_PARTS)
    )


def _is_hosted(part: Json) -> bool:
    url = text_at(part, "image_url", "url") or text_at(part, "image_url")
    file = object_at(part, "file")
    return is_fetched(url) or bool(file.get("file_id")) or "://" in text_at(file, "file_data")[:16]


def request_messages(body: Json) -> list[Message]:
    return [read_message(each) for each in objects_at(body, "messages")]


def read_message(data: Json) -> Message:
    calls = [*objects_at(data, "tool_calls"), *objects_at(data, "function_call")]
    return Message(
        role=message_role(text_at(data, "role")),
        text=content_text(data.get("content")) or text_at(data, "refusal"),
        tool_calls=tuple(map(_read_tool_call, calls)),
        tool_call_id=text_at(data, "tool_call_id") or None,
    )


def _read_tool_call(data: Json) -> ToolCall:
    if custom := object_at(data, "custom"):
        name, call_id = text_at(custom, "name"), text_at(data, "id") or None
        return ToolCall(name=name, arguments=custom.get("input"), id=call_id)
    function = object_at(data, "function") or data
    return tool_call(text_at(function, "name"), function.get("arguments"), text_at(data, "id"))


def read_completion(body: Json) -> Completion | None:
    choice = next(iter(objects_at(body, "choices")), {})
    if "message" not in choice and "finish_reason" not in choice:
        return None
    data = object_at(choice, "message") or {"content": choice.get("text")}
    ending = "refusal" if text_at(data, "refusal") else text_at(choice, "finish_reason")
    message = read_message(data | {"role": "assistant"})
    return Completion(message, ending if ending.lower() in EARLY_ENDINGS else None)


def join_stream(events: list[Json]) -> tuple[Json, bool]:
    body: Json = {}
    for event in events:
        body |= {name: event[name] for name in ("model", "usage") if event.get(name)}
    choices = [choice for event in events for choice in objects_at(event, "choices")]
    started = {number_at(choice, "index") or 0 for choice in choices}
    endings = {
        number_at(choice, "index") or 0: ending
        for choice in choices
        if (ending := text_at(choice, "finish_reason"))
    }
    deltas = [object_at(choice, "delta") for choice in choices if not number_at(choice, "index")]
    message = {
        "content": "".join(content_text(delta.get("content")) for delta in deltas),
        "refusal": "".join(text_at(delta, "refusal") for delta in deltas),
        "tool_calls": _join_tool_calls(deltas),
    }
    body["choices"] = [{"message": message, "finish_reason": endings.get(0)}]
    return body, bool(started) and started == endings.keys()


def _join_tool_calls(deltas: list[Json]) -> list[Json]:
    """Some servers give every call the index 0, or none, so a new id starts a new call too."""
    ids: dict[Any, str] = {}
    pieces: dict[tuple[Any, str], list[Json]] = defaultdict(list)
    for delta in deltas:
        for piece in [*objects_at(delta, "tool_calls"), *objects_at(delta, "function_call")]:
            index = number_at(piece, "index")
            ids[index] = text_at(piece, "id") or ids.get(index, "")
            pieces[index, ids[index]].append(object_at(piece, "function") or piece)
    return [
        {
            "id": call_id,
            "name": next(filter(None, (text_at(piece, "name") for piece in call)), ""),
            "arguments": "".join(text_at(piece, "arguments") for piece in call),
        }
        for (_, call_id), call in pieces.items()
    ]
