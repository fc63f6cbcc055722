"""Starting calls ahead of their items, so that a slow case holds up no other."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import chain, islice

import pytest

from pytest_oloproof.calls.call import State
from pytest_oloproof.calls.loop import idle
from pytest_oloproof.plugin.compat import parameters_of, queued_on_worker
from pytest_oloproof.plugin.fixtures import CASE_RUN
from pytest_oloproof.running.runner import CaseRun
from pytest_oloproof.running.stopping import EarlyStopping

_SKIPPING = {"skip", "skipif", "xfail"}
_LOW_WATER, _MOST_AHEAD = 64, 5000
_HEAD_START_S = 0.003
_POLL_S = 0.05

Body = Callable[[], None]


class Prefetcher:
    """Starts the calls of the items that are sure to follow, under the same wider fixtures."""

    def __init__(self, config: pytest.Config, early_stop: EarlyStopping | None) -> None:
        self._early_stop, self._on_worker = early_stop, hasattr(config, "workerinput")
        # The session may stop at any item, so little is paid for ahead.
        self._cautious = bool(config.option.maxfail or config.option.usepdb)
        self._position: dict[pytest.Item, int] = {}
        self._ahead: deque[CaseRun] = deque()

    def prefetch(
        self, item: pytest.Item, body_of: Callable[[pytest.Item], Body] | None = None
    ) -> None:
        """Start this item's call and the next ones. With `body_of`, the calls are test bodies."""
        run = item.stash[CASE_RUN]
        if not run.runner.calls_ahead:
            return
        while self._ahead and self._ahead.popleft() is not run:
            pass
        most = run.runner.slots if self._cautious else _MOST_AHEAD
        if run.is_started and len(self._ahead) >= min(most, _LOW_WATER):
            return
        for other in islice(chain([item], self._items_after(item)), most):
            if not (upcoming := other.stash[CASE_RUN]).is_started:
                upcoming.runner.start(upcoming, body_of(other) if body_of else None)
                if other is not item:
                    self._ahead.append(upcoming)

    def forget(self) -> None:
        """Drop the calls of items that did not come after all, as when xdist moved them."""
        while self._ahead:
            self._ahead.pop().reset()

    def _items_after(self, item: pytest.Item) -> Iterator[pytest.Item]:
        early_stop = self._early_stop
        survived = list(item.iter_markers())  # this item runs, so its own marks skip nothing
        for other in map(item.session.items.__getitem__, self._positions_after(item)):
            if not shares_calls(item, other):
                return
            run = other.stash[CASE_RUN]
            if early_stop and not early_stop.is_due(run.runner.suite.key, run.case.id):
                return
            if all(mark.name not in _SKIPPING or mark in survived for mark in other.own_markers):
                yield other

    def _positions_after(self, item: pytest.Item) -> Iterable[int]:
        if self._on_worker:
            return queued_on_worker(item.config)
        items = item.session.items
        self._position = self._position or {each: at for at, each in enumerate(items)}
        return range(self._position[item] + 1, len(items))


def shares_calls(item: pytest.Item, other: pytest.Item | None) -> bool:
    """Whether the other item's call may run during this item."""
    if other is None or (theirs := other.stash.get(CASE_RUN, None)) is None:
        return False
    ours = item.stash[CASE_RUN].runner
    if theirs.runner is ours:
        return True
    # Plain tests that pool their cases, and need no fixture that this item has not set up.
    return (
        isinstance(item, pytest.Function)
        and isinstance(other, pytest.Function)
        and (other.parent, theirs.runner.suite.key) == (item.parent, ours.suite.key)
        and all(each.calls_ahead and not each.suite.system for each in (ours, theirs.runner))
        and {*other.fixturenames} <= {*item.fixturenames, *parameters_of(other)}
    )


def has_output(run: CaseRun) -> bool:
    """Whether the case can be finished without waiting for a call."""
    if not run.is_started or run.runner.judges or run.runner.suite.system is None:
        return False
    if (call := run.call) and call.execution is None:
        time.sleep(_HEAD_START_S)  # or instant calls and their items take turns, one by one
    return call is None or call.execution is not None


class RateLimitWait:
    """Waits for the rate limit before an item starts, where pytest-timeout does not time it."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if (run := item.stash.get(CASE_RUN, None)) and run.runner.limiter:
            while run.call and run.call.state in (State.QUEUED, State.WAITING):
                idle(_POLL_S)
            # A little is left, so that the call does not miss its worker's beat.
            while not run.call and run.runner.limiter.seconds_to_wait() > 3 * _POLL_S:
                idle(_POLL_S)
        return (yield)
