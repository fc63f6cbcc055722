"""Telling whether what a person saw is still what is on disk."""

from pytest_oloproof.errors import ConfigError
from pytest_oloproof.model.rating import Rating


class ConflictError(ConfigError):
    """A write was refused, because what it would replace has changed since the person saw it."""


def describe_conflict(current: Rating | None, *, is_blind: bool = False) -> ConflictError:
    """For a rating that has changed. A blind sample must not show what another person said."""
    if current is None:
        news = "This rating was taken back meanwhile"
    elif is_blind:
        news = f"{current.by} rated this meanwhile"
    else:
        news = f"{current.by} rated this {current.word} meanwhile"
    return ConflictError(f"{news}, so nothing was saved.")
