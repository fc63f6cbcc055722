"""Tokens and cost, as systems and judges report them."""

import math
from contextvars import ContextVar
from typing import Any, NamedTuple


class Usage(NamedTuple):
    model: str | None
    input_tokens: int
    output_tokens: int
    cost_usd: float | None


reported: ContextVar[list[Usage]] = ContextVar("oloproof_usage")


def report_usage(
    *,
    input_tokens: int = 0,
    output_tokens: int = 0,
    cost_usd: float | None = None,
    model: str | None = None,
) -> None:
    """Add to what the current case has used. Outside a run this does nothing."""
    if (usages := reported.get(None)) is not None:
        cost = None if cost_usd is None else float(cost_usd)
        if cost is not None and not math.isfinite(cost):
            raise ValueError(f"cost_usd is {cost}, which no budget can count")
        usages.append(Usage(model and str(model), int(input_tokens), int(output_tokens), cost))


def report_usage_in(reply: Any, model: str | None = None) -> None:
    """Report a reply's `usage` object, as OpenAI or Anthropic spell it."""
    if not isinstance(reply, dict) or not isinstance(usage := reply.get("usage"), dict):
        return

    def number(*names: str) -> Any:
        values = (usage.get(name) for name in names)
        return next((value for value in values if isinstance(value, int | float)), None)

    sent = number("input_tokens", "prompt_tokens")
    received = number("output_tokens", "completion_tokens")
    cost = number("cost_usd")
    if (sent, received, cost) != (None, None, None):
        named = reply.get("model")
        # Anthropic counts these apart from `input_tokens`; OpenAI counts them in.
        cached = (number(f"cache_{kind}_input_tokens") or 0 for kind in ("creation", "read"))
        report_usage(
            input_tokens=(sent or 0) + sum(cached),
            output_tokens=received or 0,
            cost_usd=cost,
            model=model or (named if isinstance(named, str) else None),
        )
