"""This process's part of the limits on concurrency and rate, which hold over all workers."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path

from pytest_oloproof.store.presence import lock

Turn = Callable[[], AbstractContextManager[object]]

_MARGIN = 1.02  # so that uneven network delay cannot bunch requests past the limit
_WEEK_S = 7 * 86400


@dataclass(frozen=True, slots=True)
class Share:
    """One of `workers` processes that make calls."""

    index: int = 0
    workers: int = 1
    same_disk: bool = True

    def of(self, concurrency: int) -> int:
        return max(1, concurrency // self.workers + (self.index < concurrency % self.workers))

    def turn(self, concurrency: int, locks: Path) -> Turn | None:
        """With more workers than calls allowed at once, workers take turns."""
        if concurrency >= self.workers:
            return None
        return lambda: closing(lock(Path(f"{locks}-{self.index % concurrency}"), wait_s=_WEEK_S))


class Pace:
    """Spaces requests evenly. Workers take alternate beats of the clock, so they need not talk."""

    def __init__(self, requests_per_minute: float, share: Share) -> None:
        beat = 60 / requests_per_minute * _MARGIN
        self._period = beat * share.workers
        self._offset = beat * share.index if share.workers > 1 else None
        self._next = 0.0
        self._lock = threading.Lock()

    def wait(self, halted: threading.Event) -> None:
        with self._lock:
            due = max(self._next, time.time())
            if self._offset is not None and due > self._next:
                due = math.ceil((due - self._offset) / self._period) * self._period + self._offset
            halted.wait(due - time.time())
            # After a late wake-up, the next request must not follow too closely.
            self._next = due + self._period
            if time.time() - due > self._period / 2:
                self._next += self._period * round((time.time() - due) / self._period)
