"""A folder with a store: its runs, and the ratings that lie beside its suites."""

import getpass
import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from pytest_oloproof.errors import ConfigError, shown_path
from pytest_oloproof.model.rating import Rating, applicable, overridden
from pytest_oloproof.model.run import Run, SuiteRun
from pytest_oloproof.store.database import Database
from pytest_oloproof.store.location import store_path
from pytest_oloproof.store.ratings import load_ratings, ratings_path
from pytest_oloproof.store.runs import Runs
from pytest_oloproof.store.saved import load_saved


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def has_store(self) -> bool:
        return store_path(self.folder).exists()

    @cached_property
    def database(self) -> Database:
        """Creates the store if there is none."""
        return Database(self.folder)

    @property
    def runs(self) -> Runs:
        return Runs(self.database)

    def close(self) -> None:
        if database := self.__dict__.pop("database", None):
            database.close()

    def find(self, reference: str, start: Path = Path()) -> Run:
        """A run by its id, a unique prefix, `latest`, `latest~N`, or a saved file."""
        if (start / reference).is_file():
            return load_saved(start / reference)
        if not self.has_store:
            problem = f"there is no such file, and {shown_path(self.folder)} has no stored runs"
            raise ConfigError(problem, key=reference)
        return self.runs.load(self.runs.resolve(reference))

    def ratings(self, suites: Iterable[SuiteRun]) -> dict[str, Rating]:
        paths = dict.fromkeys(ratings_path(self.folder, suite) for suite in suites)
        return {key: rating for path in paths for key, rating in load_ratings(path).items()}

    def rated_suites(self, run: Run) -> list[SuiteRun]:
        ratings = self.ratings(run.suites)
        return [overridden(suite, applicable(suite, ratings)) for suite in run.suites]

    def new_run(self) -> Run:
        commit = self._git("rev-parse", "HEAD")
        return Run(f"run_{os.urandom(6).hex()}", now(), self.user, commit)

    @cached_property
    def user(self) -> str:
        name = os.environ.get("GITHUB_ACTOR") or os.environ.get("GITLAB_USER_LOGIN")
        with suppress(KeyError, OSError):  # a container's user may have no name
            return name or self._git("config", "user.name") or getpass.getuser()
        return "unknown"

    def _git(self, *arguments: str) -> str | None:
        try:
            done = subprocess.run(["git", *arguments], cwd=self.folder, capture_output=True)
        except OSError:
            return None
        return done.stdout.decode(errors="replace").strip() if done.returncode == 0 else None


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
