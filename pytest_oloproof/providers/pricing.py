"""What usage costs, by the prices that a suite gives."""

import re
from collections.abc import Sequence

from pydantic import Field

from pytest_oloproof.files.strict import StrictModel
from pytest_oloproof.model.trace import Usage

# Providers answer with a dated name, such as gpt-4o-2024-08-06 for gpt-4o.
_DATE = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")


class Price(StrictModel):
    """A model's price in US dollars for a million tokens."""

    model: str
    input_per_mtok: float = Field(ge=0)
    output_per_mtok: float = Field(ge=0)


def cost_of(usage: Usage, pricing: Sequence[Price]) -> float | None:
    """The cost that the provider reported, or else the priced one. None if there is neither."""
    if usage.cost_usd is not None:
        return usage.cost_usd
    if (price := _price_of(usage.model, pricing)) is None:
        return None
    cost = usage.input_tokens * price.input_per_mtok + usage.output_tokens * price.output_per_mtok
    return cost / 1e6


def _price_of(model: str | None, pricing: Sequence[Price]) -> Price | None:
    if model is None:
        return pricing[0] if len(pricing) == 1 else None
    names = model, _DATE.sub("", model)
    return next((price for name in names for price in pricing if price.model == name), None)
