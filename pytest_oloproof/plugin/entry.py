"""What pytest loads. It imports nothing heavy until a suite or an option calls for it."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_oloproof import hookspecs
from pytest_oloproof.plugin.activation import Activation
from pytest_oloproof.plugin.compat import spare_from_rewriting
from pytest_oloproof.plugin.options import START, Start, add_options

if TYPE_CHECKING:
    from pytest_oloproof.evaluators.usage import CallUsage
    from pytest_oloproof.model.case import Case
    from pytest_oloproof.model.trace import Trace


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)
    spare_from_rewriting(pluginmanager)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    early_config.stash[START] = Start.now(early_config.known_args_namespace)
    if not early_config.known_args_namespace.oloproof_policy:
        return (yield)
    from pytest_oloproof.plugin.exit_guard import ExitGuard

    with ExitGuard(early_config).loading_conftests():
        return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "oloproof(dataset=, cases=, system=, suite=, criterion=, group_id=, replicates=): "
        "make this test's cases a suite that a release policy can gate",
    )
    config.pluginmanager.register(Activation(config), "oloproof-activation")


@pytest.fixture
def output(request: pytest.FixtureRequest) -> Any:
    """What the suite's system answered for this case."""
    from pytest_oloproof.plugin.fixtures import system_output

    return system_output(request)


@pytest.fixture
def case(request: pytest.FixtureRequest) -> Case:
    """The case that this item runs."""
    from pytest_oloproof.plugin.fixtures import case_run_of, own_copy

    return own_copy(case_run_of(request).case)


@pytest.fixture
def trace(request: pytest.FixtureRequest, output: Any) -> Trace:
    """The model requests that were made for this case's output."""
    from pytest_oloproof.plugin.fixtures import system_trace

    return system_trace(request)


@pytest.fixture
def usage(request: pytest.FixtureRequest, output: Any) -> CallUsage:
    """The tokens, cost and steps that this case's output took."""
    from pytest_oloproof.plugin.fixtures import system_usage

    return system_usage(request)
