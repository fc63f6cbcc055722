"""Watching one call: the model requests that it makes, and what it uses."""

import math
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

from pytest_oloproof.calls.spending import Account
from pytest_oloproof.credentials import Secrets
from pytest_oloproof.model.trace import Trace, Usage
from pytest_oloproof.providers.pricing import Price, cost_of
from pytest_oloproof.providers.usage import usage_in
from pytest_oloproof.reuse.cache import Cache
from pytest_oloproof.reuse.options import ReplayOptions

_current: ContextVar["Recording | None"] = ContextVar("oloproof_recording", default=None)


class Terms(NamedTuple):
    """How one suite's requests are replayed and paid for."""

    replay: ReplayOptions | bool
    mode: Literal["replay", "refresh", "resend"]
    account: Account
    pricing: Sequence[Price]
    retention_days: float


class Recorded(NamedTuple):
    """What a finished call asked of models."""

    trace: Trace = ()
    usages: tuple[Usage, ...] = ()
    stopped: str | None = None
    error: str | None = None
    all_replayed: bool = False


class Recorder:
    """Makes this process's recordings."""

    def __init__(self, cache: Cache, secrets: Secrets) -> None:
        self.cache, self.secrets = cache, secrets

    def start(self) -> None:
        """The client hooks come next."""

    def close(self) -> None:
        """The client hooks come next."""

    def notes(self) -> list[str]:
        return []

    def recording(
        self,
        terms: Terms,
        key: tuple[Any, ...],
        *,
        counts_as_call: bool,
        timeout_s: float | None = None,
        hosts: Sequence[str] = (),
    ) -> "Recording":
        return Recording(terms, counts_as_call)


class Recording:
    """One call of a system or an evaluator."""

    saved_s = 0.0

    def __init__(self, terms: Terms, counts_as_call: bool) -> None:
        self._terms, self._counts_as_call = terms, counts_as_call
        self._reported: list[Usage] = []

    def begin(self) -> None:
        if self._counts_as_call:
            self._terms.account.admit()

    def __enter__(self) -> Self:
        self._outer = _current.get()
        _current.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _current.set(self._outer)

    def finish(self, *, output: Any = None, timed_out: bool = False) -> Recorded:
        found = self._reported or filter(None, [usage_in(output)])
        usages = [replace(each, cost_usd=cost_of(each, self._terms.pricing)) for each in found]
        account = self._terms.account
        for each in usages:
            account.charge(tokens=each.input_tokens + each.output_tokens, usd=each.cost_usd or 0)
            if each.cost_usd is None:
                account.note_unpriced([each.model or "the system's model"])
        return Recorded(usages=tuple(usages))


def report_usage(
    *,
    input_tokens: int = 0,
    output_tokens: int = 0,
    cost_usd: float | None = None,
    model: str | None = None,
) -> None:
    """Add to what the current case has used. Outside a run this does nothing."""
    if (recording := _current.get()) is not None:
        cost = None if cost_usd is None else float(cost_usd)
        if cost is not None and not math.isfinite(cost):
            raise ValueError(f"cost_usd is {cost}, which no budget can count")
        recording._reported.append(
            Usage(
                model=model and str(model),
                input_tokens=int(input_tokens),
                output_tokens=int(output_tokens),
                cost_usd=cost,
            )
        )
