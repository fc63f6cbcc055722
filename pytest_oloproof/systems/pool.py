"""Threads that make calls, with retries and with timeouts that free the slot."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import Context
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_oloproof.errors import OloproofError
from pytest_oloproof.systems.budget import Account
from pytest_oloproof.systems.failures import Transient, described
from pytest_oloproof.systems.job import Job, NotCalled, Reply
from pytest_oloproof.systems.limits import Pace, Turn
from pytest_oloproof.systems.usage import Usage, reported

# After this many calls in a row have used up their retries, the server is down, not flaky.
_OUTAGE = 16
_IDLE_S = 1.0


class Lane(NamedTuple):
    """The terms on which one system's or one judge's calls are made."""

    timeout_s: float
    pace: Pace | None
    finished: Callable[[Job, Reply | NotCalled], None]


@dataclass(slots=True, eq=False)
class _Flight:
    job: Job
    lane: Lane
    turn: ExitStack | None = None
    deadline: float | None = None
    usages: list[Usage] = field(default_factory=list)


class Pool:
    """A thread cannot be killed, so one that overruns is abandoned and another takes its slot."""

    def __init__(self, size: int, account: Account, turn: Turn | None) -> None:
        self.size = size
        self.abandoned = False
        self._account, self._turn = account, turn
        self._queue: deque[tuple[Job, Lane]] = deque()
        self._flights: set[_Flight] = set()
        self._changed = threading.Condition(threading.Lock())
        self._threads = self._idle = self._exhausted = 0
        self._stopped: str | None = None

    @property
    def busy(self) -> bool:
        return bool(self._flights)

    def submit(self, job: Job, lane: Lane) -> None:
        with self._changed:
            if not (stopped := self._stopped):
                self._queue.append((job, lane))
                self._changed.notify()
                self._staff()
        if stopped:
            lane.finished(job, NotCalled(stopped))

    def stop(self, reason: str) -> None:
        """Make no more calls. Those in flight may still finish."""
        with self._changed:
            self._stopped = self._stopped or reason
            waiting, self._queue = self._queue, deque()
            self._changed.notify_all()
        for job, lane in waiting:
            lane.finished(job, NotCalled(self._stopped))

    def expire(self) -> None:
        now = time.monotonic()
        with self._changed:
            late = [each for each in self._flights if each.deadline and each.deadline < now]
            self._flights.difference_update(late)
            self._threads -= len(late)
        for flight in late:
            self.abandoned = True
            self._land(flight, Reply(error=_timed_out(flight.lane)))
            with self._changed:
                self._staff()

    def _staff(self) -> None:
        if len(self._queue) > self._idle and self._threads < self.size:
            self._threads += 1
            threading.Thread(target=self._serve, name="oloproof-call", daemon=True).start()

    def _serve(self) -> None:
        while flight := self._next():
            outcome = self._fly(flight)
            with self._changed:
                if flight not in self._flights:
                    return
                flight.deadline = None
            self._land(flight, outcome)
            with self._changed:
                self._flights.remove(flight)

    def _next(self) -> _Flight | None:
        with self._changed:
            if not self._queue and not self._stopped:
                self._idle += 1
                self._changed.wait(_IDLE_S)
                self._idle -= 1
            if not self._queue:
                self._threads -= 1
                return None
            flight = _Flight(*self._queue.popleft())
            self._flights.add(flight)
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
            self.stop(refusal)
            return NotCalled(refusal)
        return (flight.job.context or Context()).run(self._with_retries, flight)

    def _with_retries(self, flight: _Flight) -> Reply | NotCalled:
        reported.set(flight.usages)
        for attempt in itertools.count(1):
            if flight.lane.pace:
                flight.lane.pace.wait()
            try:
                reply = self._attempt(flight)
            except Transient as failure:
                pause = failure.pause_after(attempt)
                given_up = (
                    self._stopped or self._exhausted >= _OUTAGE or flight not in self._flights
                )
                if pause is None or given_up:
                    self._exhausted += 1
                    return Reply(error=f"{described(failure)} (attempt {attempt})")
                time.sleep(pause)
            else:
                self._exhausted = 0
                break
        return reply

    def _attempt(self, flight: _Flight) -> Reply:
        job, timeout_s = flight.job, flight.lane.timeout_s
        started = time.monotonic()
        flight.deadline = started + timeout_s
        try:
            value = job.work(job.argument)
        except Transient:
            raise
        except BaseException as error:  # sys.exit and pytest's outcomes too
            overran = time.monotonic() - started >= timeout_s
            return Reply(error=_timed_out(flight.lane) if overran else described(error))
        finally:
            flight.deadline = None
        elapsed = time.monotonic() - started
        if elapsed > timeout_s:  # the same fate whether or not `expire` came round in time
            return Reply(error=_timed_out(flight.lane))
        return Reply(value, round(elapsed * 1000, 3))

    def _land(self, flight: _Flight, outcome: Reply | NotCalled) -> None:
        if flight.turn:
            flight.turn.close()
        if flight.usages and isinstance(outcome, Reply):
            outcome = outcome._replace(usages=tuple(flight.usages))
            try:
                self._account.record(outcome.usages)
            except OloproofError as error:
                self.stop(str(error))
        flight.lane.finished(flight.job, outcome)


def _timed_out(lane: Lane) -> str:
    return f"Timed out after {lane.timeout_s:g} s"
