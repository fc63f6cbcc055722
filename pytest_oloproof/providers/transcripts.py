"""Conversations and tool calls as a system returns them, in any provider's or framework's form."""

from dataclasses import replace
from itertools import groupby
from typing import Any

from pytest_oloproof.model.trace import Message, ToolCall, Trace
from pytest_oloproof.providers import anthropic, gemini, openai_chat, openai_responses
from pytest_oloproof.providers.reading import (
    Json,
    object_at,
    objects_at,
    text_at,
    tool_call,
    words,
)

_LANGCHAIN_ROLES = {
    "human": "user",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "system": "system",
    "tool": "tool",
}
_ARGUMENT_KEYS = ("arguments", "args", "input", "kwargs", "parameters", "input_parameters")
_TEXT_KEYS = words("role content name tool_call_id")
_CHAT_KEYS = _TEXT_KEYS | {"tool_calls"}
_RESULT_ROLES = ("tool", "function")
_BARE_CALL_KEYS = words("name id type")


def read_transcript(value: Any) -> list[Message] | None:
    """The messages of a list, of one message, or of a model's whole reply. None for anything else.

    One entry in an unknown form makes it all None, since that entry may hold a tool call.
    """
    if isinstance(value, dict):
        for api in (openai_chat, openai_responses, gemini):
            if (completion := api.read_completion(value)) and completion.message:
                return [completion.message]
        value = value.get("messages", [value])
    if not (isinstance(value, list) and value and all(type(each) is dict for each in value)):
        return None
    if all(map(_is_anthropic_block, value)):
        value = [{"role": "assistant", "content": value}]
    messages: list[Message] = []
    for are_items, entries in groupby(value, _is_responses_item):
        for read in [openai_responses.read_items(entries)] if are_items else map(_turn, entries):
            if read is None:
                return None
            messages += read
    return messages


def read_tool_calls(value: Any) -> list[ToolCall] | None:
    """The calls in a transcript, or in a plain list of names or `{name, arguments}`."""
    if isinstance(value, list):  # most messages are only text, and reading them takes the time
        value = [entry for entry in value if not _is_only_text(entry)]
    if (messages := read_transcript(value)) is not None:
        made = [call for message in messages for call in message.tool_calls]
        # A tool's result with no call before it means that the call is in a form that we missed.
        return made if made or not any(each.role in _RESULT_ROLES for each in messages) else None
    if isinstance(value, dict):
        value = [value]
    if not isinstance(value, list):
        return None
    calls = []
    for entry in value:
        if isinstance(entry, list):  # `*` gives each message's calls, or null where it has none
            read = read_tool_calls(entry)
        else:
            read = [] if entry is None else _plain_call(entry)
        if read is None:
            return None
        calls += read
    return calls


def traced_tool_calls(trace: Trace) -> list[ToolCall] | None:
    """Each call once, from the reply that made it. None if no reply was seen, or one is unread."""
    chats = [request for request in trace if request.is_chat]
    counted = [
        request
        for at, request in enumerate(chats, start=1)
        if not request.error
        or (request.reply and all(later.messages != request.messages for later in chats[at:]))
    ]  # a reply that broke off counts unless its request was sent again
    replies = [request.reply for request in counted if request.reply]
    if not replies or len(replies) < len(counted):
        return None
    return [call for reply in replies for call in reply.tool_calls]


def _is_only_text(entry: Any) -> bool:
    is_message = type(entry) is dict and "role" in entry and entry.keys() <= _TEXT_KEYS
    is_result = is_message and entry["role"] in _RESULT_ROLES
    return is_message and not is_result and isinstance(entry.get("content"), str)


def _is_anthropic_block(entry: Json) -> bool:
    kind = text_at(entry, "type")
    return kind in ("text", "thinking", "redacted_thinking") or _is_anthropic_tool(kind)


def _is_anthropic_tool(kind: str) -> bool:
    return kind.endswith(("tool_use", "tool_result"))


def _is_responses_item(entry: Json) -> bool:
    kind = text_at(entry, "type")
    if kind in ("tool_call", "invalid_tool_call"):  # LangChain's names for a plain call
        return False
    is_aside = kind in ("reasoning", "compaction", "mcp_list_tools")
    return is_aside or kind.endswith(("_call", "_call_output"))


def _turn(entry: Json) -> list[Message] | None:
    if "role" not in entry:
        return _langchain_turn(object_at(entry, "data") or object_at(entry, "kwargs") or entry)
    if "parts" in entry:
        is_gemini = not any("type" in part for part in objects_at(entry, "parts"))
        return gemini.read_turn(entry) if is_gemini else None
    if not isinstance(entry.get("content"), list | dict):
        return _chat_turn(entry)
    # Bedrock's blocks have no type, but a key such as `toolUse`.
    kinds = [text_at(block, "type") or " ".join(block) for block in objects_at(entry, "content")]
    if tools := [kind for kind in kinds if "tool" in kind or "function" in kind]:
        return anthropic.read_turn(entry) if all(map(_is_anthropic_tool, tools)) else None
    return _chat_turn(entry)


def _chat_turn(entry: Json) -> list[Message] | None:
    message = openai_chat.read_message(entry)
    other_keys = (key for key in entry.keys() - _CHAT_KEYS if entry[key])
    if message.role == "assistant" and any("tool" in key.lower() for key in other_keys):
        return None
    if not message.tool_calls and _hides_a_call(entry):
        return None
    listed = entry.get("tool_calls") or []
    if isinstance(listed, list) and all(map(_is_chat_call, listed)):
        return [message]
    calls = read_tool_calls(listed)
    return None if calls is None else [replace(message, tool_calls=tuple(calls))]


def _hides_a_call(entry: Json) -> bool:
    """LlamaIndex and older LangChain keep calls beside the content."""
    extras = object_at(entry, "additional_kwargs")
    in_blocks = any("tool" in text_at(each, "block_type") for each in objects_at(entry, "blocks"))
    return in_blocks or bool(extras.get("tool_calls") or extras.get("function_call"))


def _is_chat_call(entry: Any) -> bool:
    return bool(text_at(entry, "function", "name") or text_at(entry, "custom", "name"))


def _langchain_turn(data: Json) -> list[Message] | None:
    """Its `content` and `additional_kwargs` repeat the calls in the provider's own form."""
    if (role := _LANGCHAIN_ROLES.get(text_at(data, "type"))) is None or "content" not in data:
        return None
    calls = [*objects_at(data, "tool_calls"), *objects_at(data, "invalid_tool_calls")]
    if not calls and _hides_a_call(data):
        return None
    made = (tool_call(text_at(c, "name"), c.get("args"), text_at(c, "id")) for c in calls)
    message = openai_chat.read_message(data | {"role": role})
    return [replace(message, tool_calls=tuple(made))]


def _plain_call(entry: Any) -> list[ToolCall] | None:
    if isinstance(entry, str):
        return [ToolCall(name=entry)] if entry.split() == [entry] else None
    call = object_at(entry, "function") or object_at(entry)
    key = next((key for key in _ARGUMENT_KEYS if key in call), None)
    # Arguments under a key that is not known would go unchecked.
    if not text_at(call, "name") or not (key or call.keys() <= _BARE_CALL_KEYS):
        return None
    return [tool_call(call["name"], call[key] if key else None, text_at(entry, "id"))]
