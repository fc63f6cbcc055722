"""Pricing what calls use, and stopping when the budget is spent."""

import threading
from collections.abc import Callable, Sequence

from pydantic import Field

from pytest_oloproof.calls.usage import Usage
from pytest_oloproof.files.strict import StrictModel
from pytest_oloproof.model.run import Spend


class Budget(StrictModel):
    model_calls: int | None = Field(default=None, ge=0)
    tokens: int | None = Field(default=None, ge=0)
    usd: float | None = Field(default=None, ge=0)


class Price(StrictModel):
    model: str
    input_per_mtok: float = Field(ge=0)
    output_per_mtok: float = Field(ge=0)


def cost_of(usage: Usage, pricing: Sequence[Price]) -> float | None:
    if usage.cost_usd is not None:
        return usage.cost_usd
    if usage.model is None:
        prices = pricing if len(pricing) == 1 else []
    else:
        # Providers answer with a dated name, such as gpt-4o-2024-08-06 for gpt-4o.
        prices = [
            price
            for price in pricing
            if usage.model == price.model or usage.model.startswith(f"{price.model}-2")
        ]
    if not prices:
        return None
    price = max(prices, key=lambda price: len(price.model))
    tokens = usage.input_tokens * price.input_per_mtok + usage.output_tokens * price.output_per_mtok
    return tokens / 1e6


class Account:
    """One suite's spending in this process."""

    def __init__(
        self,
        budget: Budget | None,
        pricing: Sequence[Price],
        *,
        fraction: float = 1,
        add_to_total: Callable[[Spend], Spend] | None = None,
    ) -> None:
        """Workers either add to one total, or each keep to a `fraction` of the budget."""
        self.spent = Spend()
        self._budget, self._pricing, self._fraction = budget, pricing, fraction
        self._add_to_total = add_to_total if budget else None
        self._unpriced: str | None = None
        self._lock = threading.Lock()

    @property
    def is_blind(self) -> bool:
        """Whether calls were made that a limit on tokens or cost knows nothing of."""
        limited = self._budget and (self._budget.tokens, self._budget.usd) != (None, None)
        return bool(limited and self.spent.calls and not (self.spent.tokens or self.spent.usd))

    def admit(self) -> str | None:
        """Count one more call, or say why there can be none."""
        with self._lock:
            after = self.spent.plus(Spend(calls=1))
            total = self._add_to_total(Spend(calls=1)) if self._add_to_total else after
            if refusal := self._budget and self._refusal(self._budget, total):
                return refusal
            self.spent = after
            return None

    def record(self, usages: Sequence[Usage]) -> None:
        for usage in usages:
            cost = cost_of(usage, self._pricing)
            spend = Spend(0, usage.input_tokens + usage.output_tokens, cost or 0)
            with self._lock:
                self.spent = self.spent.plus(spend)
                if cost is None:
                    self._unpriced = usage.model or "the system's model"
                if self._add_to_total:
                    self._add_to_total(spend)

    def _refusal(self, budget: Budget, total: Spend) -> str | None:
        if budget.model_calls is not None and total.calls > budget.model_calls * self._fraction:
            return f"The budget of {budget.model_calls:,} calls is spent."
        if budget.tokens is not None and total.tokens >= budget.tokens * self._fraction:
            return f"The budget of {budget.tokens:,} tokens is spent."
        if budget.usd is not None and total.usd >= budget.usd * self._fraction:
            return f"The budget of ${budget.usd:g} is spent."
        if budget.usd is not None and self._unpriced:
            return f"The budget cannot be kept: `pricing` has no entry for {self._unpriced}."
        return None
