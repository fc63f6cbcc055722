"""How much longer a call would have taken, had its replayed requests been sent."""

import dis
import signal
import sys
import time
from contextvars import ContextVar
from functools import lru_cache
from traceback import walk_stack
from types import CodeType

from pytest_oloproof.reuse.fingerprint import is_library

_NEGLIGIBLE_S = 0.01
_ATTRIBUTE = "LOAD_ATTR", "LOAD_METHOD"
_CLOCKS = {
    *("perf_counter", "perf_counter_ns", "monotonic", "monotonic_ns", "time_ns"),
    *("default_timer", "now", "utcnow", "elapsed"),
}

# Set in a pool's thread, for a task that was submitted by code that reads a clock.
timed_from_outside = ContextVar("oloproof_timed", default=False)


class ReplayClock:
    """Runs ahead of real time by what replays have saved. Overlapping requests count once."""

    def __init__(self, started: float) -> None:
        self.started = started
        self._saved_s = 0.0
        self._latest_end = 0.0  # of any replayed request, on this clock
        self._waits: dict[object, float] = {}  # the lead at which each real wait began

    @property
    def saved_s(self) -> float:
        if leads := tuple(self._waits.values()):
            # A real wait lives through the time that a replay beside it has skipped.
            return max(min(leads), self._latest_end - time.monotonic())
        return self._saved_s

    def now(self) -> float:
        return time.monotonic() + self.saved_s

    def skip_to(self, moment: float) -> None:
        self._latest_end = max(self._latest_end, moment)
        self._saved_s = max(self._saved_s, moment - time.monotonic())

    def rewind_to(self, moment: float) -> None:
        """Leave out a pause of our own making."""
        self._saved_s = min(self._saved_s, moment - time.monotonic())

    def start_wait(self, waiter: object) -> None:
        self._waits[waiter] = self.saved_s

    def end_wait(self, waiter: object) -> None:
        if (lead := self._waits.pop(waiter, None)) is not None:
            self._saved_s = max(lead, self._latest_end - time.monotonic())


def would_notice(seconds: float) -> bool:
    """Whether the user's code could tell that this much time has been skipped.

    It could if it reads a clock, or has set a deadline that would have passed. A test that asserts
    on its own timing would then pass on every replay.
    """
    if seconds < _NEGLIGIBLE_S:
        return False
    alarm_s = signal.getitimer(signal.ITIMER_REAL)[0] if hasattr(signal, "getitimer") else 0
    return 0 < alarm_s <= seconds or is_timing() or _loop_would_notice(seconds)


def is_timing() -> bool:
    """Whether a function of the project's that is under way reads a clock."""
    frames = walk_stack(sys._getframe())
    return timed_from_outside.get() or any(_reads_a_clock(frame.f_code) for frame, _ in frames)


def _loop_would_notice(seconds: float) -> bool:
    """A task's stack does not show the task that waits for it, so all of them are looked at."""
    asyncio = sys.modules.get("asyncio")
    if asyncio is None or (loop := asyncio._get_running_loop()) is None:
        return False
    for timer in getattr(loop, "_scheduled", ()):
        is_sleep = getattr(timer._callback, "__name__", "") == "_set_result_unless_cancelled"
        if not (timer.cancelled() or is_sleep) and timer.when() <= loop.time() + seconds:
            return True
    for task in asyncio.all_tasks(loop):
        awaited = task.get_coro()
        while code := getattr(awaited, "cr_code", None):
            if _reads_a_clock(code):
                return True
            awaited = awaited.cr_await
    return False


@lru_cache(maxsize=4096)
def _reads_a_clock(code: CodeType) -> bool:
    if is_library(code.co_filename) or code.co_name == "<module>":
        return False
    if "sleep" not in code.co_names and "time" in code.co_names:
        return True
    # `time.sleep` names the module alone, and `time.time` its attribute as well.
    attributes = (each.argval for each in dis.get_instructions(code) if each.opname in _ATTRIBUTE)
    waits_for_a_thread = {"result", "as_completed", "wait"} & {*code.co_names}
    has_deadline = waits_for_a_thread and ("timeout",) in code.co_consts
    return bool(_CLOCKS.intersection(code.co_names) or "time" in attributes or has_deadline)
