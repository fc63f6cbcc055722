"""Running calls: several at once on threads, or one at a time on pytest's own."""

import signal
import threading
import time
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from pytest_oloproof.calls.call import Call
from pytest_oloproof.calls.printing import collect_prints

_IDLE_S = 1.0
_INSTANT_S, _HELD_UP_S = 0.001, 0.02
# Nobody else uses this signal, and one that arrives late is ignored. Windows lacks it.
_INTERRUPT = getattr(signal, "SIGURG", None)


class _TimedOut(BaseException):
    """Raised inside an overdue call. A system's `except Exception` does not catch it."""


class Scheduler:
    """Keeps up to `size` calls running.

    A thread cannot be killed, so one whose call overruns is abandoned and another takes its slot.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.halted = threading.Event()
        self.has_abandoned_calls = False
        self._queue: deque[Call] = deque()
        self._lanes: dict[Hashable, deque[Call]] = {}  # the calls behind each busy lane's first
        self._lane_of: dict[Call, Hashable] = {}
        self._running: dict[Call, float] = {}  # with the time at which each was taken
        self._on_own_thread: Call | None = None
        self._changed = threading.Condition(threading.Lock())
        self._threads = 0
        self._idle: set[threading.Thread] = set()
        self._typical_s = 2 * _INSTANT_S  # a moving average, which starts by assuming slow calls
        self._held_up = False
        self._refusal: str | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def submit(self, call: Call, lane: Hashable | None = None) -> None:
        """The calls of one `lane` run one after another, in the order given."""
        with self._changed:
            if not (refusal := self._refusal):
                if lane in self._lanes:
                    self._lanes[lane].append(call)
                    return
                if lane is not None:
                    self._lanes[lane], self._lane_of[call] = deque(), lane
                self._queue.append(call)
                if self._idle:
                    self._changed.notify()
                self._add_thread()
        if refusal:
            call.stop(refusal)

    def run_here(self, call: Call) -> None:
        """Run the call on this thread, where a signal ends it if it overruns."""
        if self._refusal:
            call.stop(self._refusal)
            return
        with self._interruptible(call):
            call.run()
        self.has_abandoned_calls |= call.timed_out
        self._refusal = call.stopped

    def cancel(self, reason: str) -> None:
        """Give up the calls that have not started."""
        with self._changed:
            waiting = [*self._queue, *(call for lane in self._lanes.values() for call in lane)]
            self._queue, self._lanes, self._lane_of = deque(), {}, {}
        for call in waiting:
            call.stop(reason)

    def end_idle_threads(self) -> None:
        """Call this with nothing queued. A later test may check that no thread is left over."""
        with self._changed:
            idle = [*self._idle]
            self._changed.notify_all()
        for thread in idle:
            thread.join(_IDLE_S)

    def halt(self, reason: str) -> None:
        """Start nothing more, not even a retry. What is running may still finish."""
        self._refuse(reason)
        self.halted.set()

    def enforce_timeouts(self) -> None:
        """End the calls that have overrun, and find threads for those behind a slow one."""
        now = time.monotonic()
        with self._changed:
            overdue = [call for call in self._running if call.is_overdue]
            for call in overdue:
                del self._running[call]
            self._threads -= len(overdue)
            self._held_up = any(now - taken > _HELD_UP_S for taken in self._running.values())
        if (here := self._on_own_thread) and here.is_overdue:
            overdue.append(here)
        for call in overdue:
            self.has_abandoned_calls = True
            call.time_out()
        if here in overdue and _INTERRUPT:
            signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT)
        with self._changed:
            for call in overdue:
                self._advance_lane(call)
            self._add_thread()

    def _advance_lane(self, ended: Call) -> None:
        """The lane's next call goes first, so that groups end in the order of their items."""
        if (lane := self._lane_of.pop(ended, None)) is None:
            return
        if not self._lanes[lane]:
            del self._lanes[lane]
            return
        self._queue.appendleft(call := self._lanes[lane].popleft())
        self._lane_of[call] = lane
        self._changed.notify()

    @contextmanager
    def _interruptible(self, call: Call) -> Iterator[None]:
        if not _INTERRUPT or threading.current_thread() is not threading.main_thread():
            yield
            return

        def interrupt(*_: object) -> None:
            if call.is_overdue:
                raise _TimedOut

        previous, self._on_own_thread = signal.signal(_INTERRUPT, interrupt), call
        try:
            yield
        finally:
            self._on_own_thread = None
            signal.signal(_INTERRUPT, previous or signal.SIG_DFL)

    def _refuse(self, reason: str) -> None:
        with self._changed:
            self._refusal = self._refusal or reason
            self._changed.notify_all()
        self.cancel(self._refusal)

    @property
    def _threads_wanted(self) -> int:
        """Threads whose calls return at once would only fight over the interpreter."""
        return self.size if self._held_up or self._typical_s > _INSTANT_S else 1

    def _add_thread(self) -> None:
        """Start one thread if need be. That thread starts the next."""
        if self._threads < self._threads_wanted and len(self._queue) > len(self._idle):
            self._threads += 1
            threading.Thread(target=self._serve, name="oloproof-call", daemon=True).start()

    def _serve(self) -> None:
        call = None
        while call := self._take_next(call):
            call.context.run(collect_prints, call.printed, call.run)
            if call.stopped:
                self._refuse(call.stopped)

    def _take_next(self, finished: Call | None) -> Call | None:
        with self._changed:
            if finished:
                if finished not in self._running:  # this thread was abandoned, and replaced
                    return None
                # A cancelled coroutine comes back, but the threads that it started may not.
                self.has_abandoned_calls |= finished.timed_out
                seconds = time.monotonic() - self._running.pop(finished)
                self._typical_s += (seconds - self._typical_s) / 16
                self._advance_lane(finished)
            if not self._queue and not self._refusal:
                self._idle.add(threading.current_thread())
                self._changed.wait(_IDLE_S)
                self._idle.remove(threading.current_thread())
            if not self._queue or self._threads > self._threads_wanted:
                self._threads -= 1
                self._changed.notify()
                return None
            call = self._queue.popleft()
            self._running[call] = time.monotonic()
            self._add_thread()
            return call
