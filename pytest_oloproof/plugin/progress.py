"""How far a long run has come, and how long is left."""

import time

import pytest

from pytest_oloproof.plugin.fixtures import CASE_RUN

_EVERY_S = 15


class Progress:
    def __init__(self) -> None:
        self._done = self._timed_from = 0
        self._started = self._shown = time.monotonic()

    def advance(self, session: pytest.Session, *, was_cached: bool) -> None:
        self._done += 1
        now = time.monotonic()
        if was_cached and self._timed_from == self._done - 1:  # a resumed run starts in a rush
            self._timed_from, self._started = self._done, now
        if now - self._shown < _EVERY_S or self._timed_from == self._done:
            return
        self._shown = now
        # xdist's controller has no items, only their number.
        total = sum(CASE_RUN in item.stash for item in session.items) or session.testscollected
        left_s = (total - self._done) * (now - self._started) / (self._done - self._timed_from)
        left = f"{left_s / 60:.0f} min" if left_s >= 90 else f"{left_s:.0f} s"
        if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
            terminal.write_line(f"oloproof: {self._done:,} of {total:,} done, about {left} left")
