"""Hiding credentials in what pytest itself shows and writes: reports, warnings, logs and prints."""

import warnings
from collections.abc import Generator

import pytest

from pytest_oloproof.calls.printing import PrintFilter
from pytest_oloproof.credentials import Secrets
from pytest_oloproof.plugin.compat import log_file_handler


class Redaction:
    """A plugin from before collection, since a system may print its key when it is imported."""

    def __init__(self, config: pytest.Config, secrets: Secrets) -> None:
        self._secrets = secrets
        self.prints = PrintFilter(secrets, capturing=config.getoption("capture", "no") != "no")
        self.prints.attach()
        config.add_cleanup(self.prints.detach)
        if handler := log_file_handler(config):
            format_record = handler.format
            vars(handler)["format"] = lambda record: secrets.hidden(format_record(record))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self,
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        self.hide_in(report := (yield))
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        warning = warning_message.message
        if isinstance(warning, Warning) and self._secrets.appear_in(text := str(warning)):
            warning.args = (self._secrets.hidden(text),)

    def hide_in(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        """pytest shows a test's arguments, asserts, logs and reasons, and any may hold a key."""
        secrets = self._secrets
        if isinstance(report.longrepr, tuple):  # where and why it was skipped
            report.longrepr = tuple(secrets.hidden(report.longrepr))
        elif report.longrepr and secrets.appear_in(text := report.longreprtext):
            report.longrepr = secrets.hidden(text)
        if reason := getattr(report, "wasxfail", None):
            vars(report)["wasxfail"] = secrets.hidden(reason)
        report.sections = [(title, secrets.hidden(text)) for title, text in report.sections]
