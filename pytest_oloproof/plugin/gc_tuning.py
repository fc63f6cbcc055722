"""Sparing the garbage collector useless work, but never while an ordinary test runs.

Items, results and reports pile up and are never garbage. Walking them again and again would take
a third of a large run's time.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_oloproof.plugin.compat import owns_the_process

_ALLOCATIONS = 20_000


@contextmanager
def gc_paused() -> Iterator[None]:
    """For bulk work whose objects stay to the end of the session."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if gc.get_count()[0] > _ALLOCATIONS and not gc.get_freeze_count():
                # These two make every object old, which spares the young collections a walk.
                gc.freeze()
                gc.unfreeze()
            gc.enable()


@contextmanager
def gc_relaxed() -> Iterator[None]:
    """While a system's cases run, collect after every few hundred of them, not every few."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], _ALLOCATIONS), *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


def skip_final_collections(*, ran_test_code: bool) -> None:
    """pytest and Python collect several times on their way out, when the process is ending."""
    if owns_the_process():
        if ran_test_code:
            gc.collect()  # once, so that pytest can warn of what the tests have leaked
        gc.freeze()
