"""Threads that make calls, with retries and with timeouts that free the slot."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import Context
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_oloproof.calls.budget import Account
from pytest_oloproof.calls.failures import TransientFailure, Unreadable, format_error
from pytest_oloproof.calls.job import Job, NotCalled, Reply
from pytest_oloproof.calls.limits import Pace, Turn
from pytest_oloproof.calls.usage import Usage, reported
from pytest_oloproof.errors import OloproofError

# After this many calls in a row have used up their retries, the server is down, not flaky.
_OUTAGE = 16
_IDLE_S = 1.0
_INSTANT_S, _HELD_UP_S = 0.001, 0.02


class Lane(NamedTuple):
    """The terms on which one system's or one judge's calls are made."""

    timeout_s: float
    pace: Pace | None
    finished: Callable[[Job, Reply | NotCalled], None]


@dataclass(slots=True, eq=False)
class _Flight:
    job: Job
    lane: Lane
    started: float
    turn: ExitStack | None = None
    deadline: float = math.inf
    usages: list[Usage] = field(default_factory=list)


class Pool:
    """A thread cannot be killed, so one that overruns is abandoned and another takes its slot."""

    def __init__(self, size: int, account: Account, turn: Turn | None) -> None:
        self._size = size
        self._typical_s = 2 * _INSTANT_S  # a moving average, which starts by assuming slow calls
        self.abandoned = False  # a call has overrun, and may have left threads behind
        self._held_up = False
        self._account, self._turn = account, turn
        self._queue: deque[tuple[Job, Lane]] = deque()
        self._flights: set[_Flight] = set()
        self._changed = threading.Condition(threading.Lock())
        self._threads = self._idle = self._exhausted = 0
        self._stopped: str | None = None
        self._halted = threading.Event()

    @property
    def busy(self) -> bool:
        return bool(self._flights)

    def submit(self, job: Job, lane: Lane) -> None:
        with self._changed:
            if not (stopped := self._stopped):
                self._queue.append((job, lane))
                if self._idle:
                    self._changed.notify()
                self._staff()
        if stopped:
            lane.finished(job, NotCalled(stopped))

    def stop(self, reason: str) -> None:
        """Send nothing more, not even a retry. What was sent may still be answered."""
        self._refuse(reason)
        self._halted.set()

    def _refuse(self, reason: str) -> None:
        with self._changed:
            self._stopped = self._stopped or reason
            waiting, self._queue = self._queue, deque()
            self._changed.notify_all()
        for job, lane in waiting:
            lane.finished(job, NotCalled(self._stopped))

    def expire(self) -> None:
        """Time out the calls that have overrun, and find threads for those behind a slow one."""
        now = time.monotonic()
        with self._changed:
            late = [each for each in self._flights if each.deadline < now]
            self._flights.difference_update(late)
            self._threads -= len(late)
            self._held_up = any(now - each.started > _HELD_UP_S for each in self._flights)
        for flight in late:
            self._land(flight, self._timed_out(flight))
        with self._changed:
            self._staff()

    @property
    def _threads_wanted(self) -> int:
        """Threads whose calls return at once only fight over the interpreter."""
        return self._size if self._held_up or self._typical_s > _INSTANT_S else 1

    def _staff(self) -> None:
        """Start one thread if need be. It starts the next."""
        if self._threads < self._threads_wanted and len(self._queue) > self._idle:
            self._threads += 1
            threading.Thread(target=self._serve, name="oloproof-call", daemon=True).start()

    def _serve(self) -> None:
        flight = None
        while flight := self._next(flight):
            outcome = self._fly(flight)
            with self._changed:
                if flight not in self._flights:
                    return
            self._land(flight, outcome)

    def _next(self, landed: _Flight | None) -> _Flight | None:
        with self._changed:
            if landed:
                self._flights.remove(landed)
                self._typical_s += (time.monotonic() - landed.started - self._typical_s) / 16
            if not self._queue and not self._stopped:
                self._idle += 1
                self._changed.wait(_IDLE_S)
                self._idle -= 1
            if not self._queue or self._threads > self._threads_wanted:
                self._threads -= 1
                self._changed.notify()
                return None
            flight = _Flight(*self._queue.popleft(), started=time.monotonic())
            self._flights.add(flight)
            self._staff()
            return flight

    def _fly(self, flight: _Flight) -> Reply | NotCalled:
        try:
            if self._turn:
                flight.turn = ExitStack()
                flight.turn.enter_context(self._turn())
            refusal = self._account.admit()
        except Exception as error:
            refusal = str(error)
        if refusal:
            self._refuse(refusal)
            return NotCalled(refusal)
        return (flight.job.context or Context()).run(self._with_retries, flight)

    def _with_retries(self, flight: _Flight) -> Reply | NotCalled:
        reported.set(flight.usages)
        failures: list[type[TransientFailure]] = []
        while True:
            if flight.lane.pace:
                flight.lane.pace.wait(self._halted)
            if self._halted.is_set():
                return NotCalled(self._stopped)
            try:
                reply = self._attempt(flight)
            except TransientFailure as failure:
                failures.append(type(failure))
                pause = failure.pause_after(failures.count(type(failure)))
                if pause is None or self._exhausted >= _OUTAGE or flight not in self._flights:
                    self._exhausted += not isinstance(failure, Unreadable)
                    return Reply(error=f"{format_error(failure)} (attempt {len(failures)})")
                self._halted.wait(pause)
            else:
                self._exhausted = 0
                return reply

    def _attempt(self, flight: _Flight) -> Reply:
        job, timeout_s = flight.job, flight.lane.timeout_s
        started = time.monotonic()
        flight.deadline = started + timeout_s
        try:
            value = job.work(job.argument)
            reply = Reply(value, round((time.monotonic() - started) * 1000, 3))
        except TransientFailure:
            raise
        except BaseException as error:  # sys.exit and pytest's outcomes too
            reply = Reply(error=format_error(error))
        finally:
            flight.deadline = math.inf
        # The same fate whether or not `expire` came round in time.
        return self._timed_out(flight) if time.monotonic() - started >= timeout_s else reply

    def _timed_out(self, flight: _Flight) -> Reply:
        self.abandoned = True
        return Reply(error=f"Timed out after {flight.lane.timeout_s:g} s")

    def _land(self, flight: _Flight, outcome: Reply | NotCalled) -> None:
        if flight.turn:
            flight.turn.close()
        if usages := tuple(flight.usages):
            outcome = outcome._replace(usages=usages) if isinstance(outcome, Reply) else outcome
            try:
                self._account.record(usages)
            except OloproofError as error:
                self.stop(str(error))
        flight.lane.finished(flight.job, outcome)
