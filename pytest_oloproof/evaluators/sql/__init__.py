"""Grading generated SQL by the rows that it returns."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_oloproof.evaluators.sql.evaluator import SqlResult

__all__ = ["SqlResult"]


def __getattr__(name: str) -> object:
    # The query process imports this package too, and starts far sooner without pydantic.
    if name != "SqlResult":
        raise AttributeError(name)
    from pytest_oloproof.evaluators.sql.evaluator import SqlResult

    return SqlResult
