"""What pytest loads. It imports nothing heavy until a suite or an option calls for it."""

from __future__ import annotations

import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_oloproof import hookspecs
from pytest_oloproof.plugin import activation
from pytest_oloproof.plugin.compat import spare_from_rewriting
from pytest_oloproof.plugin.options import add_options

if TYPE_CHECKING:
    from pytest_oloproof.model.case import Case


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)
    spare_from_rewriting(pluginmanager)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    activation.watch_if_needed(early_config)
    try:
        return (yield)
    except Exception as error:
        # pytest would exit 4, which under a policy means that a person has to look at cases.
        if early_config.known_args_namespace.oloproof_policy and hasattr(error, "cause"):
            from pytest_oloproof.errors import ConfigError

            problem = f"cannot be imported: {type(error.cause).__name__}: {error.cause}"
            print(ConfigError(problem, file=getattr(error, "path", None)), file=sys.stderr)
            raise SystemExit(2) from None
        raise


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    status = yield
    awake = config.pluginmanager.get_plugin(activation.NAME)
    if not config.option.oloproof_policy or (awake and awake.finished):
        return status
    # A session that never started has no summary, and its 2 or 3 must not pass for the gate's.
    return 5 if status in (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR) else status


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "oloproof(dataset=, cases=, system=, suite=, criterion=, group_id=, replicates=): "
        "make this test's cases a suite that a release policy can gate",
    )
    config.pluginmanager.register(activation.Activation(config), activation.NAME)


@pytest.fixture
def output(request: pytest.FixtureRequest) -> Any:
    """What the suite's system answered for this case."""
    from pytest_oloproof.plugin.fixtures import system_output

    return system_output(request)


@pytest.fixture
def case(request: pytest.FixtureRequest) -> Case:
    """The case that this item runs."""
    from pytest_oloproof.plugin.fixtures import own_copy, trial_of

    return own_copy(trial_of(request).case)
