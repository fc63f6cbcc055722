"""Reading JSON that may have any shape. What is absent or of the wrong type reads as empty."""

import json
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from pytest_oloproof.model.trace import Message, ToolCall

Json = dict[str, Any]

_ROLES = {"developer": "system", "model": "assistant", "function": "tool", "": "user"}


class Completion(NamedTuple):
    """What a model wrote, and why it stopped early, if it did."""

    message: Message | None = None
    cut_by: str | None = None


def parse_json(text: str | bytes) -> Any:
    """None if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def value_at(data: Any, *path: str) -> Any:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def text_at(data: Any, *path: str) -> str:
    return found if isinstance(found := value_at(data, *path), str) else ""


def object_at(data: Any, *path: str) -> Json:
    return found if isinstance(found := value_at(data, *path), dict) else {}


def objects_at(data: Any, *path: str) -> list[Json]:
    """The objects of a list. A lone object counts as a list of one."""
    found = value_at(data, *path)
    return [each for each in (found if isinstance(found, list) else [found]) if type(each) is dict]


def number_at(data: Any, *path: str) -> float | None:
    """A count, a price or a delay: finite, and not negative."""
    found = value_at(data, *path)
    return found if type(found) in (int, float) and 0 <= found < 2**63 else None


def content_text(content: Any) -> str:
    """The text of content that is either a string or a list of parts, without the thinking."""
    if isinstance(content, str):
        return content
    parts = content if isinstance(content, list) else [content]
    return "".join(
        part if isinstance(part, str) else text_at(part, "text")
        for part in parts
        if not value_at(part, "thought") and text_at(part, "type") not in ("thinking", "reasoning")
    )


def tool_call(name: str, arguments: Any, call_id: str) -> ToolCall:
    """Arguments come as JSON data or as its text."""
    if isinstance(arguments, str):
        parsed = parse_json(arguments or "{}")
        arguments = arguments if parsed is None else parsed
    return ToolCall(name=name, arguments=arguments, id=call_id or None)


def message_role(name: str) -> str:
    """The providers' names for a role, as one of system, user, assistant and tool."""
    return _ROLES.get(name, name)


def system_prompt(content: Any) -> list[Message]:
    """The message for a system prompt that is sent apart from the others, if there is one."""
    return [Message(role="system", text=text)] if (text := content_text(content)) else []


def split_turn(results: list[Message], message: Message) -> list[Message]:
    """Each tool result in a user's turn is a message of its own, as it is in OpenAI's APIs."""
    return [*results, message] if message.text or message.tool_calls or not results else results


def first_unknown(kind: str, names: Iterable[str], known: Collection[str]) -> str | None:
    """Such as "the tool `web_search`", for the first name that is not known."""
    return next((f"the {kind} `{name}`" for name in names if name not in known), None)


def fields_in_use(body: Json) -> list[str]:
    return [name for name, value in body.items() if value is not None and value is not False]


def is_fetched(url: str) -> bool:
    """Whether the server would have to fetch this, as opposed to finding it in the request."""
    return bool(url) and not url.startswith("data:")


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())
