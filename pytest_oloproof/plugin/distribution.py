"""Keeping each group's cases on one xdist worker.

xdist's controller sees only test ids. So a worker tells it, over a channel of their own, which
items continue the group of the item before, and the scheduler then never cuts a batch there.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pytest


class GroupScheduling:
    """The controller's side."""

    def __init__(self) -> None:
        self._continuing: set[int] = set()
        self._is_applied = False

    def open_channel(self, node: Any) -> Any:
        channel = node.gateway.newchannel()
        channel.setcallback(self._continuing.update)
        return channel

    def apply(self, config: pytest.Config) -> None:
        """`load` hands out items in order. The other modes keep files or xdist groups whole."""
        scheduler = getattr(config.pluginmanager.get_plugin("dsession"), "sched", None)
        if self._is_applied or not self._continuing or not hasattr(scheduler, "_send_tests"):
            return
        self._is_applied = True
        waiting: Any = scheduler
        send = waiting._send_tests

        def send_whole_groups(node: Any, count: int) -> None:
            while 0 < count < len(waiting.pending) and waiting.pending[count] in self._continuing:
                count += 1
            send(node, count)

        waiting._send_tests = send_whole_groups


def announce_groups(worker_input: dict[str, Any], groups: Sequence[object | None]) -> None:
    """The worker's side. `groups` has each item's group, or None."""
    continuing = [at for at, each in enumerate(groups) if at and each and each == groups[at - 1]]
    if continuing:
        worker_input["oloproof"]["channel"].send(continuing)
