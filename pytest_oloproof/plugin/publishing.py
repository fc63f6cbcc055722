"""The end of a session: deciding, storing, and writing every file that was asked for."""

import argparse
import os
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_oloproof.deciding import verdict_of, with_session
from pytest_oloproof.errors import ConfigError, OloproofError
from pytest_oloproof.gate.verdict import Verdict, worst_exit_code
from pytest_oloproof.model.rating import identify_answers
from pytest_oloproof.model.run import Run
from pytest_oloproof.plugin.exit_status import SessionOutcome
from pytest_oloproof.plugin.metric_functions import with_function_values
from pytest_oloproof.plugin.settings import Settings
from pytest_oloproof.report import formats, junit, terminal
from pytest_oloproof.report.data import json_report, listing_summary
from pytest_oloproof.report.lines import Line
from pytest_oloproof.report.output_files import SAVE, OutputFiles
from pytest_oloproof.store.project import Project

# With one of these statuses, a session that collected no suite may still have had one.
_BROKEN = pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR


class Publisher:
    """Turns a session's run into its verdict, files and summary."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lines: list[Line] = []
        self._files = _output_files(settings.option, settings.config.invocation_params.dir)
        xml = settings.config.getoption("xmlpath", None)
        self._junit_paths = [settings.path(os.path.expandvars(xml))] if xml else []
        if not settings.dry:
            self._files.withdraw()

    def check(self) -> None:
        """Raises ConfigError if an output option would destroy a file."""
        self._files.check(*self._junit_paths)

    def publish(self, run: Run | None, begun: str | None, ended: SessionOutcome) -> int:
        """Returns the exit status.

        `run` is None after a configuration error. `begun` is its id, if the store lists it.
        """
        settings = self._settings
        try:
            if run is None:
                return self._refuse(ended.problem or "", ended.exit_code, begun)
            if not run.suites and not settings.gating and not ended.is_ours:
                status, problem = ended.pytest_status, "No oloproof suite was collected."
                return self._refuse(problem, status, begun, is_failure=status in _BROKEN)
            code = ended.exit_code if settings.gating or ended.is_ours else 0
            run = replace(run, session_exit_code=code, session_problem=ended.problem)
            run = with_function_values(run, settings)
            verdict = with_session(
                verdict_of(
                    settings.project,
                    identify_answers(run),
                    settings.policy,
                    settings.baseline,
                    settings.registry,
                )
            )
        except OloproofError as error:
            return self._refuse(str(error), error.exit_code, begun)
        for step in (self._store, self._save, self._write_reports):
            try:
                verdict = step(verdict)
            except OloproofError as error:
                verdict = _with_fault(verdict, error)
        if settings.config.hook.pytest_oloproof_verdict.get_hookimpls():
            report = json_report(verdict)
            settings.config.hook.pytest_oloproof_verdict(config=settings.config, report=report)
        self._lines = list(terminal.summary(verdict, settings.project.folder))
        return verdict.exit_code if settings.gating else ended.pytest_status or verdict.exit_code

    def print(self) -> None:
        reporter = self._settings.config.pluginmanager.get_plugin("terminalreporter")
        if reporter and self._lines:
            reporter.write_sep("=", "oloproof")
            for text, style in self._lines:
                reporter.write_line(text, **({style: True} if style else {}))
            reporter.flush()

    def _store(self, verdict: Verdict) -> Verdict:
        runs, baseline = self._settings.project.runs, self._settings.baseline
        if baseline and not runs.has(baseline.id):
            runs.save(baseline, {}, listed=False)
        runs.save(verdict.run, listing_summary(verdict))
        return verdict

    def _save(self, verdict: Verdict) -> Verdict:
        return self._files.save(verdict, traces=self._settings.option.oloproof_traces)

    def _write_reports(self, verdict: Verdict) -> Verdict:
        self._files.write_reports(verdict, traces=self._settings.option.oloproof_traces)
        for path in self._junit_paths if self._settings.gating else ():
            junit.append_rules(path, verdict)
        return verdict

    def _refuse(
        self, message: str, exit_code: int, begun: str | None, *, is_failure: bool = True
    ) -> int:
        """End a session that has no verdict."""
        settings = self._settings
        message = settings.secrets.hidden(message)
        if not settings.dry:
            with suppress(OloproofError):
                self._files.write_error(message, exit_code)
            if is_failure:
                settings.project.record_failed_start(message, begun)
            elif begun:
                with suppress(OloproofError):
                    settings.project.runs.discard(begun)
        gate = [terminal.gate_line("BLOCK", exit_code)] if settings.gating else []
        self._lines = [Line(message, "red"), *gate]
        return exit_code


def refuse_to_start(folder: Path, start: Path, options: argparse.Namespace, message: str) -> None:
    """Leave no earlier run or report to answer for one that failed before it had a session."""
    files = _output_files(options, start)
    files.withdraw()
    with suppress(OloproofError):
        files.write_error(message, ConfigError.exit_code)
    with closing(Project(folder)) as project:
        project.record_failed_start(message)


def _output_files(options: argparse.Namespace, start: Path) -> OutputFiles:
    given = {kind: getattr(options, f"oloproof_{kind}", None) for kind in (SAVE, *formats.KINDS)}
    return OutputFiles(given, start, is_shard=bool(getattr(options, "oloproof_shard", None)))


def _with_fault(verdict: Verdict, error: OloproofError) -> Verdict:
    problems = dict.fromkeys(filter(None, [verdict.session_problem, str(error)]))
    code = worst_exit_code(verdict.session_exit_code, error.exit_code)
    return replace(verdict, session_exit_code=code, session_problem=" ".join(problems))
