"""What every view is given."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pytest_oloproof.credentials import Secrets
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.model.run import Run
from pytest_oloproof.report.html.pages import Pages
from pytest_oloproof.store.project import Project


@dataclass(frozen=True)
class Site:
    """The project as it is at this request, and the server's templates and secrets."""

    project: Project
    pages: Pages
    secrets: Secrets

    def load_run(self, reference: str) -> Run:
        """A run from the store, for a page to show. A request may never name a saved file."""
        _read_run.cache_clear()
        return self.shown_run(reference)

    def shown_run(self, reference: str) -> Run:
        """The same, for an action of that page: a large run is too slow to read for each rating."""
        if not self.project.has_store:
            raise ConfigError("there are no stored runs")
        return _read_run(self.project.folder, self.project.runs.resolve(reference))


@lru_cache(maxsize=2)
def _read_run(folder: Path, run_id: str) -> Run:
    # The run reads its long outputs on demand, so it gets a connection that outlasts the request.
    return Project(folder).runs.load(run_id)
