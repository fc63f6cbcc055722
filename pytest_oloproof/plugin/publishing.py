"""The end of a session: deciding, storing, and writing every report that was asked for."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_oloproof.deciding import verdict_of, with_session
from pytest_oloproof.errors import OloproofError, error_report
from pytest_oloproof.files.atomic import write_atomically
from pytest_oloproof.gate.verdict import Verdict, worst_exit_code
from pytest_oloproof.model.run import Run
from pytest_oloproof.plugin.ending import Ending
from pytest_oloproof.plugin.settings import Settings
from pytest_oloproof.report import formats, junit, terminal
from pytest_oloproof.report.data import json_report, listing_summary
from pytest_oloproof.report.lines import Line
from pytest_oloproof.store.generations import Generations
from pytest_oloproof.store.saved import save_run


class Publisher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lines: list[Line] = []
        given = {kind: getattr(settings.option, f"oloproof_{kind}") for kind in formats.KINDS}
        self._reports = {kind: settings.path(path) for kind, path in given.items() if path}
        # Should this run be killed, an earlier run's green report must not speak for it.
        for path in () if settings.dry else filter(Path.is_file, self._reports.values()):
            with suppress(OSError):
                os.truncate(path, 0)

    def publish(
        self, run: Run | None, begun: str | None, ending: Ending, generations: Sequence[int]
    ) -> int:
        """Returns the exit status. `run` is None after a configuration error."""
        settings = self._settings
        try:
            if run is None:
                return self._refuse(ending.problem or "", ending.exit_code, begun)
            if not run.suites and not settings.gating and not ending.is_ours:
                return self._refuse("No oloproof suite was collected.", ending.pytest_status, begun)
            code = ending.exit_code if settings.gating or ending.is_ours else 0
            run = replace(run, session_exit_code=code, session_problem=ending.problem)
            verdict = with_session(
                verdict_of(settings.project, run, settings.policy, settings.baseline)
            )
        except OloproofError as error:
            return self._refuse(str(error), error.exit_code, begun)
        for step in (self._store, self._save, self._write_reports):
            try:
                step(verdict)
            except OloproofError as error:
                verdict = _with_fault(verdict, error)
        if run.status == "finished" and generations and not ending.crashes:
            with suppress(OloproofError):  # they lapse within the hour in any case
                Generations(settings.project.database, "").close(generations)
        if settings.config.hook.pytest_oloproof_verdict.get_hookimpls():
            report = json_report(verdict)
            settings.config.hook.pytest_oloproof_verdict(config=settings.config, report=report)
        self._lines = list(terminal.summary(verdict, settings.project.folder))
        return verdict.exit_code if settings.gating else ending.pytest_status or verdict.exit_code

    def print(self) -> None:
        reporter = self._settings.config.pluginmanager.get_plugin("terminalreporter")
        if reporter and self._lines:
            reporter.write_sep("=", "oloproof")
            for text, style in self._lines:
                reporter.write_line(text, **({style: True} if style else {}))
            reporter.flush()

    def _store(self, verdict: Verdict) -> None:
        runs, baseline = self._settings.project.runs, self._settings.baseline
        if baseline and not runs.has(baseline.id):
            runs.save(baseline, {}, listed=False)
        runs.save(verdict.run, listing_summary(verdict))

    def _save(self, verdict: Verdict) -> None:
        option, path = self._settings.option, self._settings.path
        if not option.oloproof_save or verdict.run.status != "finished":
            return  # a run that was cut short must not replace a good baseline
        over_baseline = path(option.oloproof_save) == path(option.oloproof_baseline or ".")
        if not (over_baseline and verdict.exit_code):  # or a retry of the job would be green
            save_run(verdict.run, path(option.oloproof_save))

    def _write_reports(self, verdict: Verdict) -> None:
        for kind, path in self._reports.items():
            write_atomically(path, formats.rendered(kind, verdict))
        if (xml := self._settings.config.getoption("xmlpath", None)) and self._settings.gating:
            junit.append_rules(self._settings.path(os.path.expandvars(xml)), verdict)

    def _refuse(self, message: str, exit_code: int, begun: str | None) -> int:
        with suppress(OloproofError):
            if begun:
                self._settings.project.runs.discard(begun)
            if (path := self._reports.get("json")) and not self._settings.dry:
                write_atomically(path, json.dumps(error_report(message, exit_code)).encode())
        verdict = [terminal.gate_line("BLOCK", exit_code)] if self._settings.gating else []
        self._lines = [Line(message, "red"), *verdict]
        return exit_code


def _with_fault(verdict: Verdict, error: OloproofError) -> Verdict:
    problems = dict.fromkeys(filter(None, [verdict.session_problem, str(error)]))
    code = worst_exit_code(verdict.session_exit_code, error.exit_code)
    return replace(verdict, session_exit_code=code, session_problem=" ".join(problems))
