"""What goes to a database and what comes back, in forms that are alike for all of them."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, time
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import cache
from typing import Any, NamedTuple

MAX_BYTES = 128 * 2**20
NOT_A_QUERY = "only one statement may run, and it must be a query that just reads"

Cell = None | int | float | Decimal | str | bytes
Row = tuple[Cell, ...]


class QueryFailed(Exception):
    """The query is at fault."""


class Unreachable(Exception):
    """The database is at fault, which says nothing about the query."""


class UnsafeRole(Unreachable):
    """No guard of ours could hold a query that runs under this role."""


class Target(NamedTuple):
    dialect: str
    options: tuple[tuple[str, str], ...]  # files by schema name, or libpq's parameters
    functions: tuple[str, ...] = ()  # SQLite functions that live in the owner's process


class Limits(NamedTuple):
    seconds: float
    rows: int
    memory_mb: int
    digits: int

    @property
    def too_slow(self) -> str:
        return f"it timed out after {self.seconds:g} s"

    @property
    def too_hungry(self) -> str:
        return f"it needs more than {self.memory_mb:,} MB of memory"


class Result(NamedTuple):
    columns: Sequence[str] = ()
    rows: Sequence[Row] = ()
    size: int = 0  # in bytes
    overflow: str | None = None  # the limit that was passed; `rows` is then only a beginning
    error: str | None = None


class Spelled(str):
    """A value that is neither text nor a number, such as a date, compared by its spelling."""


def collect(columns: Sequence[str], source: Iterable[Iterable[Any]], limits: Limits) -> Result:
    """Read rows until they end or pass a limit."""
    rows: list[Row] = []
    size = 0
    for raw in source:
        row = tuple([each if type(each) in _READY else _cell(each, limits.digits) for each in raw])
        size += sum(map(sys.getsizeof, row))
        if size > MAX_BYTES:
            return Result(columns, rows[:50], size, f"more than {MAX_BYTES >> 20} MB of data")
        rows.append(row)
        if len(rows) > limits.rows:
            return Result(columns, rows, size, f"more than {limits.rows:,} rows (`max_rows`)")
    return Result(columns, rows, size)


_READY = frozenset({type(None), int, str, bytes})


def _cell(value: Any, digits: int) -> Cell:
    if isinstance(value, bool):  # in Python alone is true the same as 1
        return Spelled("true" if value else "false")
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else Spelled(Decimal(value))
    if isinstance(value, Decimal):
        return value if value.is_finite() else Spelled(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, datetime):
        moment = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        return Spelled(moment.date() if moment.time() == time() else moment)
    if isinstance(value, Mapping | list | tuple):
        return Spelled(json.dumps(_nested(value, digits), ensure_ascii=False, sort_keys=True))
    if hasattr(value, "tolist"):  # numpy's scalars and arrays
        return _cell(value.tolist(), digits)
    return value if type(value) in _READY else Spelled(value)


def _nested(value: Any, digits: int) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _nested(item, digits) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_nested(item, digits) for item in value]
    if value is None or isinstance(value, int | str):
        return value
    cell = _cell(value, digits)
    if not isinstance(cell, float | Decimal):
        return str(cell)
    number = float(rounder(digits)(cell))
    return int(number) if number.is_integer() else number


@cache
def rounder(digits: int) -> Callable[[Any], Any]:
    """A function that rounds numbers as SQL does, halves away from zero, and leaves the rest."""
    # Noise goes first, or 1.0005 and 1.0004999999999997 would fall on two sides of an edge.
    denoise = Context(max(digits, 12)).create_decimal
    shorten = Context(digits, ROUND_HALF_UP).plus
    return lambda cell: shorten(denoise(cell)) if type(cell) in (int, float, Decimal) else cell
