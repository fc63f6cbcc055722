"""Paying for each call once: look in the store, claim it, make it, keep the reply."""

import threading
from collections.abc import Callable, Collection, Mapping
from contextvars import copy_context
from itertools import islice

from pytest_oloproof.credentials import Secrets
from pytest_oloproof.store.calls import Calls
from pytest_oloproof.systems.job import Job, NotCalled, Reply
from pytest_oloproof.systems.limits import Pace
from pytest_oloproof.systems.pool import Lane, Pool
from pytest_oloproof.systems.usage import Usage
from pytest_oloproof.values import compact

FilesUsed = Callable[[], tuple[Mapping[str, str], Collection[str]]]

_POLLED_AT_ONCE = 500


class PaidCalls:
    """The calls of one system or one judge. The store is asked and written in batches."""

    def __init__(
        self,
        calls: Calls,
        pool: Pool,
        secrets: Secrets,
        *,
        timeout_s: float,
        pace: Pace | None = None,
        reuse: bool = True,
        files_used: FilesUsed = lambda: ({}, ()),
    ) -> None:
        self._calls, self._pool, self._secrets = calls, pool, secrets
        self._reuse, self._files_used = reuse, files_used
        self._lane = Lane(timeout_s, pace, self._finished)
        self._lock = threading.Lock()
        self._using_store = threading.RLock()
        self._open: dict[str, Job] = {}
        self._new: list[Job] = []
        self._elsewhere: dict[str, Job] = {}
        self._unsaved: dict[str, str | None] = {}

    def foresee(self, job: Job) -> Job:
        """Note a call that may be wanted. Returns the job that will answer it."""
        with self._lock:
            if (known := self._open.setdefault(job.key, job)) is job:
                self._new.append(job)
        return known

    def want(self, job: Job) -> None:
        """Make the call as soon as it is ours to make."""
        with self._lock:
            if job.context is not None or job.outcome is not None:
                return
            job.context, claimed = copy_context(), job.claimed
        if claimed:
            self._pool.submit(job, self._lane)

    def reply(self, job: Job) -> Reply:
        if job.outcome is None:
            self.want(job)
            if not job.claimed:
                self.look_up()
        return job.reply()

    def look_up(self) -> None:
        with self._using_store:
            with self._lock:
                new, self._new = self._new, []
                self._elsewhere.update((job.key, job) for job in new)
            self._claim(new)

    def tend(self) -> None:
        """Save the replies that came in, and see what other processes have finished."""
        with self._using_store:
            self.save()
            self.look_up()
            # Only wanted calls are taken over, or two processes could wait for each other.
            wanted = (job for job in self._elsewhere.values() if job.context is not None)
            self._claim(list(islice(wanted, _POLLED_AT_ONCE)))

    def save(self) -> None:
        with self._using_store:
            with self._lock:
                replies = dict(self._unsaved)
            if replies:
                self._calls.settle(replies, *self._files_used())
            with self._lock:
                for key in replies:
                    del self._unsaved[key]
                    self._open.pop(key, None)

    def give_up(self, reason: str) -> None:
        """End the wait for calls that are not yet ours."""
        with self._using_store, self._lock:
            waiting = [*self._new, *self._elsewhere.values()]
            self._new, self._elsewhere = [], {}
        for job in waiting:
            job.finish(NotCalled(reason))

    def _claim(self, jobs: list[Job]) -> None:
        if not jobs:
            return
        keys = [job.key for job in jobs]
        replies, elsewhere = self._calls.claim(keys) if self._reuse else ({}, set())
        for job in jobs:
            if job.key in elsewhere:
                continue
            if text := replies.get(job.key):
                value, latency_ms, usages = self._calls.decoded(text)
                with self._lock:
                    del self._open[job.key], self._elsewhere[job.key]
                job.finish(Reply(value, latency_ms, tuple(Usage(*u) for u in usages), cached=True))
                continue
            with self._lock:
                del self._elsewhere[job.key]
                job.claimed, wanted = True, job.context is not None
            if wanted:
                self._pool.submit(job, self._lane)

    def _finished(self, job: Job, outcome: Reply | NotCalled) -> None:
        text = None
        if isinstance(outcome, Reply) and outcome.error is None:
            text = compact([outcome.value, outcome.latency_ms, outcome.usages])
            # A redacted copy would hide the leak from the next run's evaluators.
            text = None if self._secrets.appear_in(text) else text
        with self._lock:
            self._unsaved[job.key] = text
        job.finish(outcome)
