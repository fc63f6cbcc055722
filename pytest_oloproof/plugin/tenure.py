"""Keeping the garbage collector away from what lives as long as the session.

Items, results and reports pile up and are never garbage. Walking them again and again, and once
more at exit, would take a third of a large run's time.
"""

import atexit
import gc
from collections.abc import Generator, Iterator
from contextlib import contextmanager

import pytest

_EVERY = 500  # items


@contextmanager
def tenured() -> Iterator[None]:
    """For bulk work whose objects stay to the end of the session."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


class Tenure:
    def __init__(self) -> None:
        self._finished = 0
        self._used = False

    def end(self) -> None:
        """pytest may be running inside a program that goes on."""
        if self._used:
            gc.unfreeze()
            atexit.register(gc.freeze)

    def pytest_runtest_logfinish(self) -> None:
        self._finished += 1
        if self._finished % _EVERY == 0:
            gc.collect()  # first, so that no garbage is kept
            gc.freeze()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        self._used = True
        gc.collect()  # pytest warns of what the tests have leaked
        with tenured():
            return (yield)
