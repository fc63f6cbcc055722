"""The hooks that a conftest.py or another plugin may implement."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    import pytest

    from pytest_oloproof.config.systems.base import SystemType
    from pytest_oloproof.evaluators.base import Evaluator
    from pytest_oloproof.gate.metrics.base import MetricFamily

hookspec = pluggy.HookspecMarker("pytest")


@hookspec
def pytest_oloproof_evaluators() -> list[type[Evaluator]] | None:
    """Return evaluator classes, which suite files can then name by their `type`."""


@hookspec
def pytest_oloproof_metrics() -> list[type[MetricFamily]] | None:
    """Return metric classes, which a suite's `metrics` can then name by `type`."""


@hookspec
def pytest_oloproof_systems() -> list[type[SystemType]] | None:
    """Return system classes, whose `type` then is a key under a suite's `system`."""


@hookspec
def pytest_oloproof_verdict(config: pytest.Config, report: dict[str, Any]) -> None:
    """Receive the verdict, as the JSON report. Called once, also under xdist."""
