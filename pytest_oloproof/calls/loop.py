"""One background event loop for all async systems, evaluators and test bodies.

Async clients tie themselves to the first loop that uses them, so there is one at a time.
"""

import inspect
import threading
from collections.abc import Awaitable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio

_STUCK_S = 1
_choosing = threading.Lock()


def run_sync(value: Any, timeout_s: float | None = None) -> Any:
    """The value, awaited if need be. At the timeout the task is cancelled."""
    __tracebackhide__ = True
    if not inspect.isawaitable(value):
        return value
    import asyncio

    with _choosing:
        loop = _loop()
    future = asyncio.run_coroutine_threadsafe(_caught(value), loop)
    try:
        result, error = future.result(timeout_s)
    except TimeoutError:
        _replace_if_stuck(loop)
        raise
    finally:
        future.cancel()
    if error is not None:
        raise error
    return result


async def _caught(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    __tracebackhide__ = True
    try:
        return await awaitable, None
    except BaseException as error:  # asyncio would let SystemExit stop the whole loop
        return None, error


def _replace_if_stuck(loop: "asyncio.AbstractEventLoop") -> None:
    """A coroutine that hangs without awaiting would take every later call with it."""
    with _choosing:
        answered = threading.Event()
        loop.call_soon_threadsafe(answered.set)
        if loop is _loop() and not answered.wait(_STUCK_S):
            _loop.cache_clear()


@cache
def _loop() -> "asyncio.AbstractEventLoop":
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    loop = asyncio.new_event_loop()
    # The default size, a few more than the cores, would cap calls that use `to_thread`.
    loop.set_default_executor(ThreadPoolExecutor(max_workers=1024))

    def serve() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # from a task that a system spawned
                loop.run_forever()

    threading.Thread(target=serve, name="oloproof-loop", daemon=True).start()
    return loop
