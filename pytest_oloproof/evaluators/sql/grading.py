"""Good, Bad or undecided, from the results of the generated query and the ground truth."""

from typing import Literal, NamedTuple

from pytest_oloproof.evaluators.sql.difference import describe, find_surpluses, format_count
from pytest_oloproof.evaluators.sql.matching import (
    TooAlike,
    are_in_same_order,
    pair_exactly,
    split_columns,
)
from pytest_oloproof.evaluators.sql.query import QueryResult
from pytest_oloproof.evaluators.sql.tables import Marks, describe_value


class Grade(NamedTuple):
    """How a query's rows compare with the ground truth's, and which cells differ."""

    good: bool | None  # None: undecided
    explanation: str
    output_marks: Marks | None = None
    expected_marks: Marks | None = None
    # What the ground truth's ORDER BY may have left to chance, if the grade depends on it.
    rests_on: Literal["order", "first_row"] | None = None


def grade_rows(
    output: QueryResult,
    truth: QueryResult,
    digits: int,
    round_integers: bool,
    *,
    ordered: bool = False,
) -> Grade:
    if output.error is not None:
        return Grade(False, f"The query fails: {output.error}")
    if not output.rows and not output.overflow:
        if not truth.rows and not truth.overflow:
            return Grade(None, "Neither query returns any rows, which proves nothing.")
        expected = truth.overflow or format_count(len(truth.rows), "row")
        return Grade(False, f"The query returns no rows, where the ground truth has {expected}.")
    # A function that returns an empty list tells nothing about its columns.
    wider = len(output.columns) > len(truth.columns) > 0
    good = False if wider else None
    if output.overflow or not truth.rows or truth.overflow or not output.columns:
        return Grade(good, _explain_incomparable(output, truth, wider))

    ours, theirs = (split_columns(each, digits, round_integers) for each in (output, truth))
    try:
        pairs = pair_exactly(ours, theirs)
    except TooAlike:
        return Grade(None, "The columns are too many and too alike to tell which is which.")
    if pairs is not None and ordered and not are_in_same_order(ours, theirs):
        return Grade(False, "The query returns the same rows in another order.", rests_on="order")
    if pairs is not None:
        rows = format_count(len(truth.rows), "row").removeprefix("1 ")
        moved = ", with the columns in another order" * any(i != j for i, j in pairs.items())
        return Grade(True, f"The query returns the same {rows} as the ground truth{moved}.")
    mine, other = find_surpluses(ours, theirs)
    marks = mine.mark_cells(), other.mark_cells()
    if len(ours) == len(theirs) == len(output.rows) == len(truth.rows) == 1:
        got, expected = describe_value(output.rows[0][0]), describe_value(truth.rows[0][0])
        words = f"The query returns {got} where the ground truth has {expected}."
        return Grade(False, words, *marks, rests_on="first_row")
    return Grade(good, describe(mine, other), *marks)


def _explain_incomparable(output: QueryResult, truth: QueryResult, wider: bool) -> str:
    if wider:
        got = format_count(len(output.columns), "column")
        return f"The query returns {got} where the ground truth has {len(truth.columns)}."
    if output.overflow:
        return f"The query returns {output.overflow}, too much to compare."
    if truth.overflow:
        return f"The ground truth returns {truth.overflow}, too much to compare."
    if not output.columns:
        return "The query selects no columns."
    got = format_count(len(output.rows), "row")
    return f"The query returns {got} where the ground truth has none."
