"""Whether a ground truth's ORDER BY leaves rows tied, which a database may return in any order.

The database itself tells: the query is run again with its columns as further sort keys, once
rising and once falling. Only tied rows can move.
"""

import re
from collections.abc import Callable, Sequence

from pytest_oloproof.evaluators.sql.query import QueryResult, ResultRow

RunQuery = Callable[[str], QueryResult]

_ORDER_BY = re.compile(r"\border\s+by\b", re.IGNORECASE)
_LIMIT = re.compile(r"\b(?:limit\s+\d+|fetch\s+(?:first|next)[\s\d]+rows?\s+only)\Z", re.I)


def mentions_order(sql: str) -> bool:
    return _ORDER_BY.search(sql) is not None


def has_one_order(sql: str, width: int, run: RunQuery) -> bool:
    """False also where the database cannot tell, as when only a subquery is sorted."""
    body, limit = _split_limit(sql)
    rising, falling = (
        run(f"{body}\n, {_list_sort_keys(width, way)} {limit}") for way in ("ASC", "DESC")
    )
    return rising.error is None and rising == falling


def find_tied_for_first(sql: str, run: RunQuery) -> Sequence[ResultRow]:
    """Each row that a query of one column might return, if it ends in `LIMIT 1`."""
    body, limit = _split_limit(sql)
    if not limit or re.sub(r"\D", "", limit) not in ("", "1"):
        return ()
    last = run(f"{body}\n, 1 DESC {limit}")
    if last.error is not None:  # the query is not sorted, so all of its rows are tied
        return run(body).rows
    rising = run(f"{body}\n, 1 ASC").rows
    end = next((number for number, row in enumerate(rising) if row in last.rows), len(rising))
    return rising[: end + 1]


def _split_limit(sql: str) -> tuple[str, str]:
    found = _LIMIT.search(sql)
    return (sql[: found.start()], found[0]) if found else (sql, "")


def _list_sort_keys(width: int, way: str) -> str:
    return ", ".join(f"{number} {way}" for number in range(1, width + 1))
