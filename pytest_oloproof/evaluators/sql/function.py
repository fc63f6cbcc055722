"""A function that runs a query. Only its own connection can truly keep the query harmless."""

import inspect
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from pytest_oloproof.evaluators.sql.query import NOT_A_QUERY, Limits, Result, Unreachable, collect
from pytest_oloproof.evaluators.sql.url import without_secrets
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.values import digest, plain

_INERT = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|(--[^\n]*|/\*.*?(?:\*/|\Z))""", re.DOTALL)
_QUERY = re.compile(r"[\s(]*(select|with|values|table|from)\b", re.IGNORECASE)
_WRITE = re.compile(r";\s*\S|\b(into|delete\s+from|update\s+\S+\s+set)\b", re.IGNORECASE)


class FunctionDatabase:
    def __init__(self, function: Callable[..., Any], limits: Limits) -> None:
        self._function, self._limits, self._takes_case = function, limits, False
        with suppress(ValueError):  # functions written in C have no signature
            self._takes_case = "case" in inspect.signature(function).parameters

    def check(self) -> None:
        """There is no role to check."""

    def place(self, case: Case) -> str:
        return digest(plain([case.input, case.metadata])) if self._takes_case else ""

    def run(self, case: Case, sql: str) -> Result:
        code = _INERT.sub(lambda found: " " if found[1] else " _ ", sql)
        if not _QUERY.match(code) or _WRITE.search(code):
            return Result(error=NOT_A_QUERY)
        result = self._in_time(case, sql)
        # Drivers raise alike for a bad query and a lost server. A query that cannot be bad tells.
        failed = result.error not in (None, self._limits.too_slow)
        if failed and self._in_time(case, "SELECT 1").error:
            raise Unreachable(result.error)
        return result

    def close(self) -> None:
        """The function's owner closes what it opened."""

    def _in_time(self, case: Case, sql: str) -> Result:
        results = [Result(error=self._limits.too_slow)]

        def attempt() -> None:
            try:
                answer = self._function(sql, case=case) if self._takes_case else self._function(sql)
                results.append(_read(answer, self._limits))
            except BaseException as error:
                message = without_secrets(f"{type(error).__name__}: {error}")
                results.append(Result(error=message.partition("\n")[0][:300]))

        thread = threading.Thread(target=attempt, daemon=True)
        thread.start()
        thread.join(self._limits.seconds)
        return results[-1]


def _read(answer: Any, limits: Limits) -> Result:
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
