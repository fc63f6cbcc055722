"""Telling whether files, such as the ratings behind a run's summary, have changed."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pytest_oloproof.files.text import read_bytes
from pytest_oloproof.model.run import Run
from pytest_oloproof.store.ratings import ratings_paths


def digest_files(paths: Iterable[Path]) -> str:
    """Changes whenever one of the files does. A file that is absent counts as empty."""
    contents = (read_bytes(path) if path.exists() else b"" for path in sorted(set(paths)))
    return "".join(hashlib.sha256(content).hexdigest()[:16] for content in contents)


def stamp_ratings(folder: Path, run: Run) -> dict[str, Any]:
    """The keys that a summary keeps, to show which ratings it was made with."""
    names = sorted({str(path) for suite in run.suites for path in ratings_paths(Path(), suite)})
    return {"ratings_files": names, "ratings_digest": digest_files(folder / n for n in names)}


def is_outdated(folder: Path, summary: Mapping[str, Any]) -> bool:
    """A run that has no verdict has nothing that a rating could change."""
    files = (folder / name for name in summary.get("ratings_files", ()))
    return "complete" in summary and summary.get("ratings_digest") != digest_files(files)
