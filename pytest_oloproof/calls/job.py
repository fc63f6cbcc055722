"""One paid call, from the moment that it is foreseen to its reply."""

import threading
from collections.abc import Callable
from contextvars import Context
from typing import Any, NamedTuple

from pytest_oloproof.calls.usage import Usage


class Reply(NamedTuple):
    value: Any = None
    latency_ms: float | None = None
    usages: tuple[Usage, ...] = ()
    error: str | None = None
    cached: bool = False


class NotCalled(Exception):
    """The call was given up before it was made, for the reason in the message."""


class Job:
    """Like a Future, at a sixth of the memory: a run may foresee 100,000 of these."""

    __slots__ = ("_done", "argument", "context", "key", "listener", "outcome", "work")

    def __init__(self, key: str, work: Callable[[Any], Any], argument: Any) -> None:
        self.key, self.work, self.argument = key, work, argument
        self.context: Context | None = None  # set once the call is wanted
        self.listener: Callable[[Job], None] | None = None
        self.outcome: Reply | NotCalled | None = None
        self._done = threading.Lock()
        self._done.acquire()

    def finish(self, outcome: Reply | NotCalled) -> None:
        self.outcome = outcome
        self._done.release()
        if self.listener:
            self.listener(self)

    def reply(self) -> Reply:
        while self.outcome is None:
            # In short waits, since Windows delivers no Ctrl-C during a long one.
            self._done.acquire(timeout=0.5)
        if isinstance(self.outcome, NotCalled):
            raise NotCalled(str(self.outcome))
        return self.outcome
