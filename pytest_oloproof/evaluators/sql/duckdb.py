"""DuckDB: a read-only file, with access to all other files switched off and locked."""

import json
import os
from typing import Any

import duckdb

from pytest_oloproof.evaluators.sql.query import (
    NOT_A_QUERY,
    DatabaseAddress,
    QueryFailed,
    QueryLimits,
    QueryResult,
    collect,
)


class GuardedConnection:
    """A DuckDB connection that can only read its own file, and serves one query."""

    def __init__(self, target: DatabaseAddress, limits: QueryLimits, _: object) -> None:
        self._limits = limits
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
            "memory_limit": f"{limits.memory_mb * 3 // 4}MiB",
            "threads": min(4, os.cpu_count() or 1),
        }
        self._db = duckdb.connect(dict(target.options)["main"], read_only=True, config=config)
        self._db.execute(
            "SET enable_external_access = false; SET disabled_filesystems = 'LocalFileSystem';"
            "SET lock_configuration = true"
        )

    def reset(self) -> bool:
        """It cannot be reset: a SELECT can switch on logging or seed `random` for good."""
        return False

    def run(self, sql: str) -> QueryResult:
        try:
            kinds = [each.type.name for each in self._db.extract_statements(sql)]
            if kinds != ["SELECT"] and not _is_one_pivot(sql, kinds):
                raise QueryFailed(NOT_A_QUERY)
            described = self._db.execute(sql).description
            holds_json = [str(each[1]) == "JSON" for each in described]
            rows = (map(_parse_json, row, holds_json) for row in iter(self._db.fetchone, None))
            return collect([each[0] for each in described], rows, self._limits)
        except duckdb.OutOfMemoryException:
            raise MemoryError from None

    def close(self) -> None:
        self._db.close()


def _is_one_pivot(sql: str, kinds: list[str]) -> bool:
    """DuckDB rewrites a PIVOT into several statements, so only its tokens show that it is one."""
    text = sql.encode().lower()
    starts = [at for at, kind in duckdb.tokenize(sql) if kind.name != "comment"]
    return (
        kinds[-1:] in (["SELECT"], ["MULTI"])
        and text.startswith((b"pivot", b"select", b"with", b"from", b"("), starts[0])
        and not any(text.startswith(b";", at) for at in starts[:-1])
    )


def _parse_json(cell: Any, is_json: bool) -> Any:
    return json.loads(cell) if is_json and cell else cell
