"""Which cases may be called ahead of their items."""

from collections.abc import Iterable, Iterator

import pytest

from pytest_oloproof.plugin.compat import queued_on_worker
from pytest_oloproof.plugin.fixtures import TRIAL
from pytest_oloproof.running.stopping import EarlyStop
from pytest_oloproof.running.trial import Trial

_SKIPPING = {"skip", "skipif", "xfail"}


class Upcoming:
    def __init__(self, early_stop: EarlyStop | None, *, on_worker: bool) -> None:
        self._early_stop, self._on_worker = early_stop, on_worker
        self._position: dict[pytest.Item, int] = {}

    def after(self, item: pytest.Item) -> Iterator[Trial]:
        """The trials that are sure to follow in this process, under the same wider fixtures."""
        runner, early_stop = item.stash[TRIAL].runner, self._early_stop
        survived = list(item.iter_markers())  # this item runs, so its own marks skip nothing
        for other in map(item.session.items.__getitem__, self._positions_after(item)):
            trial = other.stash.get(TRIAL, None)
            if trial is None or trial.runner is not runner:
                return
            if early_stop and not early_stop.is_due(runner.suite.name, trial.case.id):
                return
            if all(mark.name not in _SKIPPING or mark in survived for mark in other.own_markers):
                yield trial

    def _positions_after(self, item: pytest.Item) -> Iterable[int]:
        if self._on_worker:
            return queued_on_worker(item.config)
        items = item.session.items
        self._position = self._position or {each: at for at, each in enumerate(items)}
        return range(self._position[item] + 1, len(items))
