"""A function that runs a query. Only its own connection can truly keep the query harmless."""

import inspect
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from pytest_oloproof.evaluators.sql.query import (
    NOT_A_QUERY,
    QueryLimits,
    QueryResult,
    Unreachable,
    collect,
    summarize_error,
)
from pytest_oloproof.evaluators.sql.screening import only_reads
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.values import digest, plain

_PROBE = "SELECT 1"  # a query that cannot be at fault
_LOCK_CODES = ("SQLITE_BUSY", "SQLITE_LOCKED", "55P03", "1205")  # SQLite, PostgreSQL and MySQL


class FunctionDatabase:
    """Calls the user's function on a thread, so that a call which hangs can be left behind."""

    password = ""  # only the function knows it

    def __init__(self, function: Callable[..., Any], limits: QueryLimits) -> None:
        self._function, self._limits, self._takes_case = function, limits, False
        self._probe: Future[QueryResult] | None = None
        with suppress(ValueError):  # functions written in C have no signature
            self._takes_case = "case" in inspect.signature(function).parameters

    def check(self) -> None:
        """There is no role to check."""

    def identify_data(self, case: Case) -> str:
        return digest(plain([case.input, case.metadata])) if self._takes_case else ""

    def run(self, case: Case, sql: str) -> QueryResult:
        if not only_reads(sql):
            return QueryResult(error=NOT_A_QUERY)
        if self._probe and not self._probe.done():
            raise Unreachable("it is still busy with an earlier query")
        call = self._call(case, sql)
        timed_out = not call.done()
        if not timed_out and not call.exception():
            return call.result()
        # Drivers raise alike for a bad query and a lost server, so a probe tells them apart.
        self._probe = probe = self._call(case, _PROBE)
        if timed_out or not (error := call.exception()):
            # A slow query looks the same from here as one that waits for a lock or a connection.
            raise Unreachable(self._limits.too_slow)
        problem = summarize_error(f"{type(error).__name__}: {error}")
        if _is_lock_error(error) or not probe.done() or probe.exception():
            raise Unreachable(problem)
        return QueryResult(error=problem)

    def close(self) -> None:
        """The function's owner closes what it opened."""

    def _call(self, case: Case, sql: str) -> Future[QueryResult]:
        """Returns when the call ends or its time is up."""
        call = Future[QueryResult]()

        def attempt() -> None:
            try:
                answer = self._function(sql, case=case) if self._takes_case else self._function(sql)
                call.set_result(_read_answer(answer, self._limits))
            except BaseException as error:
                call.set_exception(error)

        threading.Thread(target=attempt, daemon=True).start()
        wait([call], self._limits.seconds)
        return call


def _is_lock_error(error: BaseException) -> bool:
    error = getattr(error, "orig", None) or error  # SQLAlchemy wraps the driver's error
    codes = [getattr(error, name, None) for name in ("sqlite_errorname", "sqlstate", "pgcode")]
    return any(str(code).startswith(_LOCK_CODES) for code in (*codes, *error.args[:1]))


def _read_answer(answer: Any, limits: QueryLimits) -> QueryResult:
    described = getattr(answer, "description", None)
    source = iter(answer.fetchone, None) if hasattr(answer, "fetchone") else iter(answer)
    first = list(islice(source, 1))
    if first and (isinstance(first[0], str | bytes) or not hasattr(first[0], "__len__")):
        raise TypeError("the function must return a cursor, or rows as tuples or dicts")
    row = first[0] if first else ()
    names = [each[0] for each in described or ()] or getattr(row, "_fields", None)
    if not names:
        names = row if isinstance(row, Mapping) else (f"#{n + 1}" for n in range(len(row)))
    rows = (each.values() if isinstance(each, Mapping) else each for each in chain(first, source))
    return collect([str(name) for name in names], rows, limits)
