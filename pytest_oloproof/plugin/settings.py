"""What the options ask for, read once. The first fault is kept, to be told at the end."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pytest

from pytest_oloproof.credentials import Secrets
from pytest_oloproof.errors import ConfigError, OloproofError
from pytest_oloproof.files.text import read_text
from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.model.run import Run
from pytest_oloproof.plugin.options import absolute_path, is_dry, project_folder, suite_files
from pytest_oloproof.registry import Registry
from pytest_oloproof.store.project import Project
from pytest_oloproof.store.saved import from_saved_text, saved_text

ANY_SUITE = ""
_RERUN_OUTCOMES = {"failed": "missed", "errored": "errored", "pending": "pending"}


class Settings:
    """The policy, baseline, suite files and selection of one session."""

    def __init__(self, config: pytest.Config) -> None:
        self.config, self.option = config, config.option
        self.error: OloproofError | None = None
        self.worker: dict[str, Any] | None = getattr(config, "workerinput", None)
        self.gating = bool(self.option.oloproof_policy)
        self.dry = is_dry(self.option)
        self.policy = Policy.without_rules()
        self.baseline: Run | None = None
        self.chosen: dict[str, list[str]] | None = None  # case ids, by suite or for ANY_SUITE
        self.shunned_folders: list[Path] = []  # which pytest skips, but which hold a suite file
        self.resume_key: str | None = None if self.worker else os.urandom(6).hex()
        self.resuming = False
        self.notes: list[str] = []
        self.suite_files = suite_files(config, self.option)
        self.project = Project(project_folder(config, self.option))
        self.registry = Registry(lambda: config.hook)
        self.secrets = Secrets(())
        self.secrets.add_folder(self.project.folder)
        config.add_cleanup(self.project.close)
        with self.keeping_error():
            self._read()

    @contextmanager
    def keeping_error(self) -> Iterator[None]:
        """Raising from a hook would end in a traceback, exit 4, or respawning workers."""
        try:
            yield
        except OloproofError as error:
            self.error = self.error or error

    @property
    def stops_early(self) -> bool:
        """A baseline or a shard needs every case."""
        return self.policy.early_stopping and not (self.option.oloproof_save or self.dry)

    @property
    def is_narrowed(self) -> bool:
        """Whether the arguments may have kept some test files from being collected."""
        option = self.option
        paths = option.file_or_dir or option.ignore or option.ignore_glob
        return bool(paths or getattr(option, "lf", False))

    def path(self, given: str) -> Path:
        return absolute_path(self.config, given)

    def briefing(self) -> dict[str, Any]:
        """What a worker cannot look up, since it may not share the controller's store."""
        baseline = self.baseline and saved_text(self.baseline)
        return {
            "baseline": baseline,
            "chosen": self.chosen,
            "resume": (self.resume_key, self.resuming),
            "error": self.error and str(self.error),
        }

    def _read(self) -> None:
        if self.gating:
            self.policy = Policy.load(self.path(self.option.oloproof_policy))
        for file in self.suite_files:
            if not file.is_file():
                raise ConfigError("there is no such suite file", file=file)
            self._include(file)
        if self.worker:
            briefing = self.worker["oloproof"]
            self.chosen = briefing.get("chosen")
            self.resume_key, self.resuming = briefing.get("resume", (None, False))
            self.baseline = briefing.get("baseline") and from_saved_text(briefing["baseline"])
            if briefing.get("error"):
                raise OloproofError(briefing["error"])
        else:
            if reference := self.option.oloproof_baseline:
                self.baseline = self.project.find_baseline(
                    reference, self.config.invocation_params.dir
                )
            if which := self.option.oloproof_rerun:
                self.chosen = self._cases_that_were(_RERUN_OUTCOMES[which])
            elif listed := self.option.oloproof_cases:
                self.chosen = _listed_cases(self.path(listed))
            if self.option.oloproof_resume:
                self._resume()

    def _resume(self) -> None:
        """With nothing to finish the run starts afresh, so CI can always give the option."""
        history = self.project.runs.history() if self.project.has_store else []
        latest = next((each.run for each in history if each.status != "running"), None)
        if latest is None or latest.status == "finished" or not latest.resume_key:
            self.notes.append("Nothing was resumed: the latest run was not cut short.")
        elif latest.commit != self.project.new_run().commit:
            self.notes.append("Nothing was resumed: the latest run was on another commit.")
        else:
            self.resume_key, self.resuming = latest.resume_key, True

    def _include(self, file: Path) -> None:
        """Have pytest reach the file. Naming it beside its folder can drop it, or other tests."""
        arguments = self.config.args
        starts = [self.path(each.partition("::")[0]) for each in arguments]
        if not any(map(file.is_relative_to, starts)):
            arguments.append(str(file))
        if (start := max(filter(file.parents.__contains__, starts), default=None)) is None:
            return
        arguments[:] = [each for each in arguments if self.path(each) != file]
        patterns = self.config.getini("norecursedirs")
        self.shunned_folders += [
            folder
            for folder in file.parents
            if start in folder.parents and any(fnmatch(folder.name, each) for each in patterns)
        ]

    def _cases_that_were(self, outcome: str) -> dict[str, list[str]]:
        rated = self.project.rated_suites(self.project.find("latest", with_results=True))
        chosen: dict[str, list[str]] = {suite.name: [] for suite in rated}
        for suite in rated:
            chosen[suite.name] += [
                each.case_id for each in suite.results if each.outcome == outcome
            ]
        return chosen


def _listed_cases(path: Path) -> dict[str, list[str]]:
    try:
        listed = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ConfigError(f"not JSON: {error.msg}", file=path, line=error.lineno) from None
    by_suite = listed if isinstance(listed, dict) else {ANY_SUITE: listed}
    if not all(isinstance(ids, list) for ids in by_suite.values()):
        raise ConfigError("must be a list of case ids, or such a list for each suite", file=path)
    return {suite: [str(each) for each in ids] for suite, ids in by_suite.items()}
