"""The tokens and cost that a reply reports, in any provider's spelling."""

from typing import Any

from pytest_oloproof.model.trace import Usage
from pytest_oloproof.providers.gemini import snake_keys
from pytest_oloproof.providers.reading import Json, number_at, object_at, text_at


def usage_in(reply: Any) -> Usage | None:
    """The usage in a model's reply, or in a system's output that has a reply's fields."""
    if not isinstance(reply, dict):
        return None
    found = reply.get("usage") or reply.get("usage_metadata") or reply.get("usageMetadata")
    if not (counts := snake_keys(found)):
        return None
    sent = _input_tokens(counts)
    received = _first(counts, "output_tokens", "completion_tokens", "candidates_token_count")
    total = _first(counts, "total_tokens", "total_token_count")
    has_tokens = (sent, received, total) != (None, None, None)
    # With no tokens beside it, `cost` may be an application's own word, in any currency.
    cost = _first(counts, "cost_usd", "cost") if has_tokens else number_at(counts, "cost_usd")
    if not has_tokens and cost is None:
        return None
    received = (received or 0) + (number_at(counts, "thoughts_token_count") or 0)
    if total is not None and sent is None:
        sent = max(0, total - received)
    elif total is not None and sent is not None:
        received = max(received, total - sent)  # some servers count thinking only in the total
    return Usage(
        model=_model_of(reply),
        input_tokens=int(sent or 0),
        output_tokens=int(received),
        cost_usd=None if cost is None else float(cost),
    )


def _first(counts: Json, *names: str) -> float | None:
    return next((found for name in names if (found := number_at(counts, name)) is not None), None)


def _input_tokens(counts: Json) -> float | None:
    """Anthropic's `input_tokens` leaves out cached tokens. LiteLLM's `prompt_tokens` does not."""
    apart = {
        "prompt_tokens": (),
        "input_tokens": ("cache_creation_input_tokens", "cache_read_input_tokens"),
        "prompt_token_count": ("tool_use_prompt_token_count",),
    }
    for name, others in apart.items():
        if (tokens := number_at(counts, name)) is not None:
            return tokens + sum(number_at(counts, other) or 0 for other in others)
    return None


def _model_of(reply: Json) -> str | None:
    fields = reply | object_at(reply, "response_metadata")  # where LangChain keeps it
    names = ("model", "modelVersion", "model_version", "model_name")
    return next(filter(None, (text_at(fields, name) for name in names)), None)
