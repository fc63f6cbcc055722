"""A result as a small table of JSON data, for the review page."""

from collections.abc import Mapping
from decimal import Decimal
from itertools import chain, islice
from typing import Any

from pytest_oloproof.evaluators.sql.query import QueryResult, SpelledValue, SqlValue

ROWS_SHOWN, _COLUMNS_SHOWN, _CELL_WIDTH = 50, 50, 200

Marks = Mapping[int, list[int]]  # the columns that differ, by row


def make_table(
    sql: str, result: QueryResult, marks: Marks | None = None, most: int = ROWS_SHOWN
) -> dict[str, Any]:
    marks = marks or {}
    height = len(result.rows)
    order = chain((n for n in marks if n < height), (n for n in range(height) if n not in marks))
    shown = list(islice(order, most))
    problem = result.error or (result.overflow and f"it returns {result.overflow}")
    return {
        "sql": escape_surrogates(sql),
        "columns": [_show_value(name) for name in result.columns[:_COLUMNS_SHOWN]],
        "rows": [[_show_value(cell) for cell in result.rows[n][:_COLUMNS_SHOWN]] for n in shown],
        "total": height,
        "marks": [
            [place, column]
            for place, n in enumerate(shown)
            for column in sorted(marks.get(n, ()))
            if column < _COLUMNS_SHOWN
        ],
        "error": problem and escape_surrogates(problem),
    }


def describe_value(cell: SqlValue) -> str:
    """One cell within a sentence."""
    if cell is None:
        return "NULL"
    if isinstance(cell, float):
        return f"{cell:.15g}"
    text = _show_value(cell, width=60)
    return (
        f'the text "{text}"'
        if isinstance(cell, str) and type(cell) is not SpelledValue
        else str(text)
    )


def escape_surrogates(text: str) -> str:
    """Text with any invalid UTF-8 spelled out."""
    return text.encode(errors="backslashreplace").decode()


def _show_value(cell: SqlValue, width: int = _CELL_WIDTH) -> int | float | str | None:
    if isinstance(cell, bytes):
        cell = f"x'{cell[:width].hex()}'"
    elif isinstance(cell, Decimal) or (isinstance(cell, int) and abs(cell) > 2**53):
        cell = str(cell)  # a browser would round it
    if isinstance(cell, str):
        return escape_surrogates(cell if len(cell) <= width else cell[: width - 1] + "…")
    return cell
