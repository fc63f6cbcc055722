"""Paying for each call once: look in the store, claim it, make it, keep the reply."""

import threading
from collections.abc import Callable, Iterable
from contextvars import copy_context
from itertools import islice
from typing import Any

from pytest_oloproof.calls.job import Job, NotCalled, Reply
from pytest_oloproof.calls.limits import Pace
from pytest_oloproof.calls.pool import Lane, Pool
from pytest_oloproof.calls.usage import Usage
from pytest_oloproof.credentials import Secrets
from pytest_oloproof.model.values import compact
from pytest_oloproof.store.calls import Calls, FilesUsed

_BATCH = 500


class PaidCalls:
    """The calls of one system or one judge. The store is asked and written in batches.

    A call that is only foreseen is claimed for a moment at most. It may never be wanted, and two
    processes that held such claims could wait for each other for ever.
    """

    def __init__(
        self,
        calls: Calls,
        pool: Pool,
        secrets: Secrets,
        *,
        timeout_s: float,
        pace: Pace | None = None,
        reuse: bool = True,
        files_used: Callable[[], FilesUsed] = lambda: FilesUsed({}, {}),
    ) -> None:
        self._calls, self._pool, self._secrets = calls, pool, secrets
        self._reuse, self._files_used = reuse, files_used
        self._lane = Lane(timeout_s, pace, self._finished)
        self._lock = threading.Lock()
        self._using_store = threading.RLock()
        self._open: dict[str, Job] = {}  # from foreseen until saved
        self._foreseen: dict[str, Job] = {}  # not wanted, not ours
        self._spare: dict[str, Job] = {}  # not wanted, ours
        self._asked: dict[str, Job] = {}  # wanted, not looked up
        self._elsewhere: dict[str, Job] = {}  # wanted, another process's
        self._unsaved: dict[str, str | None] = {}

    def foresee(self, job: Job) -> Job:
        """Note a call that may be wanted. Returns the job that will answer it."""
        with self._lock:
            if (known := self._open.setdefault(job.key, job)) is job:
                self._foreseen[job.key] = job
        return known

    def want(self, job: Job) -> None:
        """Make the call as soon as it is ours to make."""
        with self._lock:
            if job.context is not None or job.outcome is not None:
                return
            job.context = copy_context()
            if self._foreseen.pop(job.key, None):
                self._asked[job.key] = job
            ours = self._spare.pop(job.key, None)
        if ours:
            self._pool.submit(job, self._lane)

    def reply(self, job: Job) -> Reply:
        if job.outcome is None:
            self.want(job)
            self.look_up()
        return job.reply()

    def look_up(self) -> None:
        """Find or claim the calls that are wanted, and some that are likely to be next."""
        if self._asked:
            with self._using_store:
                with self._lock:
                    jobs = [*self._asked.values(), *islice(self._foreseen.values(), _BATCH)]
                self._claim(jobs)

    def tend(self) -> None:
        """Save the replies that came in, and see what other processes have finished."""
        with self._using_store:
            self.save()
            self.look_up()
            self._claim(list(islice(self._elsewhere.values(), _BATCH)))

    def save(self) -> None:
        with self._using_store:
            with self._lock:
                replies = dict.fromkeys(self._spare) | self._unsaved
                if self._spare:
                    self._foreseen, self._spare = self._spare | self._foreseen, {}
            if replies:
                self._calls.settle(replies, self._files_used())
            with self._lock:
                for key, text in replies.items():
                    if key in self._unsaved and self._unsaved[key] is text:
                        del self._unsaved[key]
                    if text is not None:
                        self._open.pop(key, None)

    def give_up(self, reason: str) -> None:
        """End the wait for calls that are not yet ours."""
        with self._using_store, self._lock:
            waiting = [*self._asked.values(), *self._elsewhere.values()]
            self._asked, self._elsewhere = {}, {}
        for job in waiting:
            job.finish(NotCalled(reason))

    def _claim(self, jobs: list[Job]) -> None:
        if not jobs:
            return
        keys = [job.key for job in jobs]
        replies, elsewhere = self._calls.claim(keys) if self._reuse else ({}, set())
        with self._lock:
            for job in jobs:
                self._place(job, answered=job.key in replies, ours=job.key not in elsewhere)
            to_make = [job for job in jobs if job.context is not None and job.key not in elsewhere]
        for job in jobs:
            if job.key in replies:
                job.finish(_cached(*replies[job.key]))
        for job in to_make:
            if job.outcome is None:
                self._pool.submit(job, self._lane)

    def _place(self, job: Job, *, answered: bool, ours: bool) -> None:
        if job.context is not None:
            self._asked.pop(job.key, None)
            if ours:
                self._elsewhere.pop(job.key, None)
            else:
                self._elsewhere[job.key] = job
        elif ours:
            del self._foreseen[job.key]
            if not answered:
                self._spare[job.key] = job
        if answered:
            del self._open[job.key]

    def _finished(self, job: Job, outcome: Reply | NotCalled) -> None:
        text = None
        if isinstance(outcome, Reply) and outcome.error is None:
            try:
                text = compact([outcome.value, outcome.latency_ms, outcome.usages])
            except (ValueError, RecursionError) as error:
                outcome = Reply(error=f"The output cannot be written as JSON: {error}")
        # A redacted copy would hide the leak from the next run's evaluators.
        text = None if text is None or self._secrets.appear_in(text) else text
        with self._lock:
            self._unsaved[job.key] = text
            if text is None:
                del self._open[job.key]
        job.finish(outcome)


def _cached(value: object, latency_ms: float, usages: Iterable[Iterable[Any]]) -> Reply:
    return Reply(value, latency_ms, tuple(map(Usage._make, usages)), cached=True)
