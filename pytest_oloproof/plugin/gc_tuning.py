"""Sparing the garbage collector useless work, but never while a test runs.

Items, results and reports pile up and are never garbage. Walking them again and again would take
a third of a large run's time.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_oloproof.plugin.compat import owns_the_process


@contextmanager
def gc_paused() -> Iterator[None]:
    """For bulk work whose objects stay to the end of the session."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def skip_final_collections() -> None:
    """pytest and Python collect several times on their way out, when the process is ending."""
    if owns_the_process():
        gc.collect()  # once, so that pytest can warn of what the tests have leaked
        gc.freeze()
