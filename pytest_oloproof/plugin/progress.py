"""How far a long run has come, and how long is left."""

import time
from collections.abc import Callable

import pytest

from pytest_oloproof.plugin.fixtures import CASE_RUN

_STORE_EVERY_S, _PRINT_EVERY_S = 1, 15


class Progress:
    """Tells the store, which the UI reads, and less often the terminal."""

    def __init__(self, store: Callable[[int, int], None]) -> None:
        self._store = store
        self._done = self._timed_from = self._total = 0
        self._started = self._stored = self._printed = time.monotonic()

    def advance(self, session: pytest.Session, *, was_cached: bool) -> None:
        self._done += 1
        now = time.monotonic()
        if was_cached and self._timed_from == self._done - 1:  # a resumed run starts in a rush
            self._timed_from, self._started = self._done, now
        if now - self._stored < _STORE_EVERY_S:
            return
        # xdist's controller has no items, only their number.
        cases = (CASE_RUN in item.stash for item in session.items)
        self._total, self._stored = self._total or sum(cases) or session.testscollected, now
        self._store(self._done, self._total)
        if now - self._printed >= _PRINT_EVERY_S and self._timed_from < self._done:
            self._printed = now
            self._print(session, (now - self._started) / (self._done - self._timed_from))

    def _print(self, session: pytest.Session, seconds_each: float) -> None:
        done, total = self._done, self._total
        left_s = (total - done) * seconds_each
        left = f"{left_s / 60:.0f} min" if left_s >= 90 else f"{left_s:.0f} s"
        if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
            terminal.write_line(f"oloproof: {done:,} of {total:,} done, about {left} left")
