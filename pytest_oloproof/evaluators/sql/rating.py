"""The rating table, from the point where both queries have been run."""

from typing import NamedTuple

from pytest_oloproof.evaluators.sql.difference import counted, describe, sides
from pytest_oloproof.evaluators.sql.matching import TooAlike, columns_of, exact_pairs
from pytest_oloproof.evaluators.sql.query import Result
from pytest_oloproof.evaluators.sql.tables import Marks, phrase


class Rating(NamedTuple):
    good: bool | None  # None: undecided
    explanation: str
    output_marks: Marks | None = None
    expected_marks: Marks | None = None


def rate(output: Result, truth: Result, digits: int, round_integers: bool) -> Rating:
    if output.error is not None:
        return Rating(False, f"The query fails: {output.error}")
    if not output.rows and not output.overflow:
        if not truth.rows and not truth.overflow:
            return Rating(None, "Neither query returns any rows, which proves nothing.")
        expected = truth.overflow or counted(len(truth.rows), "row")
        return Rating(False, f"The query returns no rows, where the ground truth has {expected}.")
    # A function that returns an empty list tells nothing about its columns.
    wider = len(output.columns) > len(truth.columns) > 0
    good = False if wider else None
    if output.overflow or not truth.rows or truth.overflow or not output.columns:
        return Rating(good, _incomparable(output, truth, wider))

    ours, theirs = (columns_of(each, digits, round_integers) for each in (output, truth))
    try:
        pairs = exact_pairs(ours, theirs)
    except TooAlike:
        return Rating(None, "The columns are too many and too alike to tell which is which.")
    if pairs is not None:
        rows = counted(len(truth.rows), "row").removeprefix("1 ")
        moved = ", with the columns in another order" * any(i != j for i, j in pairs.items())
        return Rating(True, f"The query returns the same {rows} as the ground truth{moved}.")
    mine, other = sides(ours, theirs)
    if len(ours) == len(theirs) == len(output.rows) == len(truth.rows) == 1:
        got, expected = phrase(output.rows[0][0]), phrase(truth.rows[0][0])
        good, words = False, f"The query returns {got} where the ground truth has {expected}."
    else:
        words = describe(mine, other)
    return Rating(good, words, mine.marks(), other.marks())


def _incomparable(output: Result, truth: Result, wider: bool) -> str:
    if wider:
        got = counted(len(output.columns), "column")
        return f"The query returns {got} where the ground truth has {len(truth.columns)}."
    if output.overflow:
        return f"The query returns {output.overflow}, too much to compare."
    if truth.overflow:
        return f"The ground truth returns {truth.overflow}, too much to compare."
    if not output.columns:
        return "The query selects no columns."
    return f"The query returns {counted(len(output.rows), 'row')} where the ground truth has none."
