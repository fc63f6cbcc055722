"""One model request on its way: replayed from the cache, or sent and then kept.

A client's hook opens an `Exchange` and sleeps through `prepare()`. If there is a `kept` reply, it
hands the client `replay_head()` and `replay_body()`. Otherwise it sends the request, and reports
each wait, the head, each piece of the body, and the end.
"""

import hashlib
import os
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, Protocol
from urllib.parse import urlsplit

from pytest_oloproof.credentials import Secrets
from pytest_oloproof.errors import CallFailed, OloproofError, RunStopped, TransientFailure
from pytest_oloproof.model.trace import ModelRequest
from pytest_oloproof.model.values import as_text, compact, plain
from pytest_oloproof.providers.apis import ApiReply, ApiRequest, identify, read_reply
from pytest_oloproof.reuse.cache import LOCK, POLL_S, Cache, Claim
from pytest_oloproof.reuse.clock import ReplayClock, would_notice
from pytest_oloproof.reuse.replies import Ending, Headers, Reply, Request, is_raised

# "refresh" sends again and replaces what is kept; "resend" sends again and replaces nothing.
Mode = Literal["replay", "refresh", "resend"]

# Refusals of the request itself. Other 4xx speak of the account, the moment or the deployment.
_KEPT_REFUSALS = (400, 413, 422)
_OVERLAP_WAIT_S = 0.05
_CANCEL_MARGIN_S = 0.25
_ERRORS = {
    Ending.CLIENT_TIMEOUT: "The client timed out.",
    Ending.CALL_TIMEOUT: "The call timed out.",
    Ending.CANCELLED: "The request was cancelled.",
    Ending.WITHHELD: "The reply held a credential.",
    Ending.BROKEN: "The connection failed.",
}
_REFRESH = "`--oloproof-refresh` asks again."


class Halt(BaseException):
    """Ends the user's code in mid-call. An Exception would be caught and retried by its SDK."""

    def __init__(self, failure: Exception) -> None:
        super().__init__(failure)
        self.failure = failure  # what the call raises in its place


class Watcher(Protocol):
    """The call that the running code belongs to."""

    def open_exchange(self, request: Request) -> "Exchange | None":
        """None if the request is not for a model, and is simply to be sent."""


class Payer(Protocol):
    """Who allows a call's requests, and is told what came of them."""

    def admit_request(self) -> None:
        """Raises RunStopped if the request may not be sent."""

    def add_request(self, request: ModelRequest) -> None: ...


class _Strays:
    """Counts the model requests that belong to no call, but are made while some call runs."""

    def __init__(self) -> None:
        self.count = 0
        self.running: set[object] = set()  # the calls

    def __bool__(self) -> bool:
        """False between calls, so that the hooks leave ordinary tests alone."""
        return bool(self.running)

    def open_exchange(self, request: Request) -> None:
        self.count += identify("POST", request.url, request.body) is not None


STRAYS = _Strays()
watcher: ContextVar[Watcher] = ContextVar("oloproof_watcher", default=STRAYS)


@dataclass(kw_only=True)
class Traffic:
    """What the model requests of one call have in common."""

    cache: Cache
    secrets: Secrets
    payer: Payer
    prefix: str  # of the call's keys in the cache
    mode: Mode
    days: float
    timeout_s: float | None
    clock: ReplayClock  # of the latest attempt

    exchanges: list["Exchange"] = field(default_factory=list)  # in the order that they began
    unended: list["Exchange"] = field(default_factory=list)
    used_keys: set[str] = field(default_factory=set)  # answered, or being asked just now
    unanswered: dict[str, "Exchange"] = field(default_factory=dict)  # by key, kept at the finish
    failure: Exception | None = None  # why the user's code is halted
    finished: bool = False

    def start_attempt(self) -> None:
        self.clock = ReplayClock(time.monotonic())
        if not isinstance(self.failure, RunStopped):
            self.failure = None

    def finish(self, *, timed_out: bool) -> None:
        """End what is still under way, and keep the timeouts that no retry made up for."""
        for exchange in list(self.unended):
            is_cut_off = timed_out or exchange.is_busy or exchange.reply.status is None
            exchange.end(Ending.CANCELLED if is_cut_off else Ending.ABANDONED)
        self.finished = True
        for exchange in self.unanswered.values():
            if timed_out and exchange.reply.ending is Ending.CANCELLED:
                exchange.reply.ending = Ending.CALL_TIMEOUT
            with self.stopping_on_error():
                exchange.keep()

    def fail(self, failure: Exception) -> Halt:
        if not isinstance(self.failure, RunStopped):
            self.failure = failure
        return Halt(failure)

    @contextmanager
    def stopping_on_error(self) -> Iterator[None]:
        """A spent budget or an unusable cache stops the run, whatever the user's code catches."""
        try:
            yield
        except OloproofError as error:
            self.fail(RunStopped(str(error)))


class Exchange:
    """One request and its reply."""

    def __init__(
        self, traffic: Traffic, request: Request, api: ApiRequest, *, replayable: bool
    ) -> None:
        self.kept: Reply | None = None
        self.reply = Reply(timeouts=request.timeouts, call_timeout_s=traffic.timeout_s)
        self.traced: ModelRequest | None = None
        self.is_outage = False  # it was sent, and what came back was not the model's doing
        self.is_busy = True  # False while the user's code holds an open reply and is not reading
        self._traffic, self._request, self._api = traffic, request, api
        self._clock = traffic.clock
        self._began = self._clock.now()
        self._digest = request.digest() if replayable else b""
        self._key = self._take_key() if replayable else None
        self._claim: Claim | None = None
        self._sent = False
        self._held_secret: str | None = None  # a known credential that the reply repeats
        self._waiting_since: float | None = None
        traffic.exchanges.append(self)
        traffic.unended.append(self)
        self._count_overlap()

    def prepare(self) -> Iterator[float]:
        """Decide between replaying and sending. Yields the seconds that the caller must sleep."""
        traffic = self._traffic
        if self._key and traffic.mode == "replay" and not traffic.failure:
            with traffic.stopping_on_error():
                yield from self._find_kept(self._key)
        with LOCK:
            if not (self.kept or traffic.failure or traffic.finished):
                with traffic.stopping_on_error():
                    traffic.payer.admit_request()
                    self._sent = True
            if traffic.failure or traffic.finished:
                self.end(Ending.BROKEN)
                raise Halt(traffic.failure or CallFailed("The call has ended."))

    def replay_head(self, timeout_error: Callable[[], Exception]) -> tuple[int, Headers]:
        """The kept status and headers, or else the failure that came in their place."""
        assert self.kept is not None
        kept = self.reply = self.kept
        self.end(kept.ending)
        if kept.ending is Ending.WITHHELD:
            problem = f"The kept reply repeats a credential that is no longer set. {_REFRESH}"
            raise self._traffic.fail(CallFailed(problem))
        if kept.ending is Ending.CALL_TIMEOUT:
            problem = f"Timed out after {kept.call_timeout_s:g} s in an earlier run. {_REFRESH}"
            raise self._traffic.fail(CallFailed(problem))
        if kept.status is None:
            raise timeout_error()
        return kept.status, kept.headers

    def replay_body(self, timeout_error: Callable[[], Exception]) -> Iterator[bytes | float]:
        """The kept pieces, and any seconds to sleep. Raises if the client reads on past a cut."""
        yield from self.reply.pieces
        if self.reply.ending is Ending.CLIENT_TIMEOUT:
            raise timeout_error()
        if self.reply.ending is Ending.CANCELLED:
            yield from self._await_cancellation(self.reply)
        if self.reply.ending is not Ending.COMPLETE and not self._traffic.finished:
            assert self._key is not None
            with LOCK, self._traffic.stopping_on_error():
                self._traffic.cache.drop(self._key)
                self._traffic.used_keys.discard(self._key)
            problem = "The code reads more of a stream than was kept. The next run asks again."
            raise self._traffic.fail(TransientFailure(problem))

    @contextmanager
    def waiting(self, *timeout_errors: type[BaseException]) -> Iterator[None]:
        """Around each wait for the network, and around the sleeps of `prepare`."""
        with LOCK:
            self.is_busy = True
            if self._sent:
                self._waiting_since = time.monotonic()
                self._clock.start_wait(self)
        try:
            yield
        except timeout_errors:
            self.end(Ending.CLIENT_TIMEOUT)
            raise
        except BaseException as error:
            is_broken = isinstance(error, Exception | KeyboardInterrupt)
            self.end(Ending.BROKEN if is_broken else Ending.CANCELLED)
            raise
        finally:
            with LOCK:
                self._stop_waiting()

    def receive_head(self, status: int, headers: Headers) -> None:
        with LOCK:
            if self in self._traffic.unended:
                self.reply.status = status
                self.reply.headers = [(name.lower(), value) for name, value in headers]

    def receive(self, piece: bytes) -> None:
        """Takes the next piece of the body. An empty one is its end."""
        with LOCK:
            if not piece:
                self.end(Ending.COMPLETE)
            elif self in self._traffic.unended:
                self.reply.pieces.append(piece)

    def end(self, ending: Ending = Ending.ABANDONED) -> None:
        """Only the first end counts, so a hook may always call this when the client closes."""
        traffic = self._traffic
        with LOCK, traffic.stopping_on_error():
            if self not in traffic.unended:
                return
            traffic.unended.remove(self)
            self._stop_waiting()
            try:
                if self._sent:
                    self.reply.ending = ending
                    self.reply.ended_at_s = self._clock.now() - self._clock.started
                    self._end_sent()
                elif self.kept:
                    self._end_replayed(self.kept)
                elif self._key:
                    traffic.used_keys.discard(self._key)
            finally:
                if self._claim:
                    self._claim.release()

    def keep(self) -> None:
        assert self._key is not None
        cache, traffic = self._traffic.cache, self._traffic
        replaces = traffic.mode == "refresh" or self._claim is not None
        if replaces or cache.get(self._key, traffic.days) is None:
            text = self.reply.seal(self._digest, self._held_secret)
            cache.put_many({self._key: text}, replace=True)

    def _take_key(self) -> str:
        """A call that asks the same thing again gets another answer, in every run."""
        name = hashlib.sha256(self._digest).hexdigest()[:32]
        keys = (f"{self._traffic.prefix}{name}:{number}." for number in count())
        key = next(key for key in keys if key not in self._traffic.used_keys)
        self._traffic.used_keys.add(key)
        return key

    def _count_overlap(self) -> None:
        busy = [each.reply for each in self._traffic.unended if each.is_busy]
        for reply in busy:
            reply.overlap = max(reply.overlap, len(busy))

    def _find_kept(self, key: str) -> Iterator[float]:
        traffic = self._traffic
        while True:
            with LOCK:
                if traffic.finished:
                    return
                self._claim = traffic.cache.try_claim(key, traffic.days)
                # Two calls that each held an open stream and waited for the other's would hang.
                if self._claim or not all(each.is_busy for each in traffic.unended):
                    break
            yield POLL_S
        if not (self._claim and self._claim.value):
            return
        found = Reply.unseal(self._claim.value, self._digest, traffic.secrets.known_values)
        kept = self.kept = self._applied(found)
        if kept is None:
            return
        # Requests that overlapped get a moment to do so again, or their times would add up.
        deadline = time.monotonic() + _OVERLAP_WAIT_S
        while self.reply.overlap < kept.overlap and time.monotonic() < deadline:
            yield 0.001
        if kept.ending is Ending.CANCELLED and kept.status is None:
            yield from self._await_cancellation(kept)
            self.kept = None
        elif would_notice(left := self._began + kept.seconds - time.monotonic()):
            yield left
            self._clock.rewind_to(time.monotonic())

    def _await_cancellation(self, kept: Reply) -> Iterator[float]:
        """If the unseen limit still stands, it cancels this wait as it did the request."""
        moment = self._clock.now()
        deadline = time.monotonic() + kept.ended_at_s + _CANCEL_MARGIN_S
        while time.monotonic() < deadline and not self._traffic.finished:
            yield POLL_S
            self._clock.rewind_to(moment)

    def _applied(self, kept: Reply) -> Reply | None:
        """What the kept reply comes to under today's limits and credentials, if it still holds."""
        timeouts = self._request.timeouts
        if kept.caller not in (None, self._caller()):
            return None
        if kept.ending is Ending.CALL_TIMEOUT:
            return None if is_raised([kept.call_timeout_s], [self._traffic.timeout_s]) else kept
        if kept.ending is Ending.CLIENT_TIMEOUT:
            return None if is_raised(kept.timeouts, timeouts) else kept
        shortest = min(filter(None, timeouts), default=None)
        if shortest and kept.longest_wait_s > shortest and is_raised(timeouts, kept.timeouts):
            return Reply(ending=Ending.CLIENT_TIMEOUT, seconds=shortest, overlap=kept.overlap)
        return kept

    def _caller(self) -> str:
        credentials = compact(sorted(self._request.credentials()))
        return hashlib.sha256(credentials.encode()).hexdigest()[:8]

    def _stop_waiting(self) -> None:
        self.is_busy = False
        if self._waiting_since is not None:
            waited, self._waiting_since = time.monotonic() - self._waiting_since, None
            self.reply.seconds += waited
            self.reply.longest_wait_s = max(self.reply.longest_wait_s, waited)
            self._clock.end_wait(self)

    def _end_replayed(self, kept: Reply) -> None:
        self._clock.skip_to(self._began + kept.seconds)
        if kept.ending in (Ending.CLIENT_TIMEOUT, Ending.CANCELLED) and self._key:
            self._traffic.used_keys.discard(self._key)  # so that a retry meets the same end
        self._trace(kept, self._read(kept))

    def _end_sent(self) -> None:
        traffic, reply, key = self._traffic, self.reply, self._key
        try:
            reply.decompress()
        except zlib.error:
            reply.ending = Ending.BROKEN
        answer = self._read(reply)
        if reply.ending is Ending.ABANDONED and answer.complete and answer.message:
            reply.ending = Ending.COMPLETE  # SDKs close a stream at its last event
        if answer.quota_spent:
            traffic.fail(RunStopped(f"The server's quota is spent. {answer.error}"))
        self._trace(reply, answer)
        self.is_outage = not _is_worth_keeping(reply, answer)
        if key is None:
            return
        if self.is_outage:
            traffic.used_keys.discard(key)
            return
        if reply.status in _KEPT_REFUSALS:
            reply.caller = self._caller()  # Gemini refuses a wrong key with a 400
        # A stream may split a credential, which is whole only in the joined message.
        parts = reply.headers, answer.message, b"".join(reply.pieces)
        if traffic.secrets.holds_known(text := as_text(plain(parts))):
            held = (value for value in traffic.secrets.known_values() if value in text)
            self._held_secret = max(held, key=len, default=os.urandom(16).hex())
        if reply.ending in (Ending.CLIENT_TIMEOUT, Ending.CANCELLED):
            traffic.used_keys.discard(key)
            traffic.unanswered[key] = self
            return
        if (earlier := traffic.unanswered.pop(key, None)) and earlier._clock is self._clock:
            reply.seconds += earlier.reply.seconds  # the SDK's own retry was part of the latency
        self.keep()

    def _read(self, reply: Reply) -> ApiReply:
        if reply.status is None:
            return ApiReply(complete=False)
        return read_reply(self._api, reply.status, dict(reply.headers), b"".join(reply.pieces))

    def _trace(self, reply: Reply, answer: ApiReply) -> None:
        self.traced = ModelRequest(
            host=self._api.host,
            model=self._api.model,
            is_chat=self._api.is_chat,
            messages=self._api.messages,
            reply=answer.message,
            error=answer.error or _ERRORS.get(reply.ending),
            usage=answer.usage,
            latency_ms=round(reply.seconds * 1000, 3),
            replayed=not self._sent,
        )
        self._traffic.payer.add_request(self.traced)


def _is_worth_keeping(reply: Reply, answer: ApiReply) -> bool:
    """What the model did is kept, good or bad. Outages and accounts are not its doing."""
    if reply.ending is Ending.BROKEN or answer.transient or answer.quota_spent:
        return False
    if answer.error:
        return reply.status in _KEPT_REFUSALS
    has_said_something = bool(answer.message and (answer.message.text or answer.message.tool_calls))
    return reply.ending is not Ending.COMPLETE or answer.complete or has_said_something


def is_listed(url: str, hosts: Sequence[str]) -> bool:
    """Whether the URL's host is among `hosts`, with its port or without."""
    address = urlsplit(url)
    return address.hostname in hosts or address.netloc.lower() in hosts
