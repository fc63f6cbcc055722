"""A SQLAlchemy engine. It only shows the way: generated SQL never runs on its connections."""

import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pytest_oloproof.evaluators.sql.query import Limits, Result, Target, Unreachable
from pytest_oloproof.evaluators.sql.sandbox import Sandbox
from pytest_oloproof.evaluators.sql.url import refusal, supported
from pytest_oloproof.model.case import Case

_APOSTROPHE = "'"
_FUNCTIONS = "SELECT name, builtin FROM pragma_function_list WHERE type = 's'"
_SESSION_SETTINGS = """SELECT name, setting FROM pg_settings WHERE source = 'session'
UNION SELECT 'role', current_user WHERE current_user <> session_user"""


class EngineDatabase:
    def __init__(self, engine: Any, limits: Limits) -> None:
        self._engine, self._dialect = engine, supported(engine.dialect.name)
        if self._dialect == "postgresql" and engine.driver not in ("psycopg", "psycopg2"):
            raise refusal(f"an engine on {engine.driver} cannot be guarded; give its URL instead")
        self._sandbox = Sandbox(limits, self._call)
        self._target: Target | None = None
        self._copies: TemporaryDirectory[str] | None = None

    def check(self) -> None:
        self.run(Case(), "SELECT 1")

    def place(self, case: Case) -> str:
        return ""

    def run(self, case: Case, sql: str) -> Result:
        self._target = self._target or self._locate()
        return self._sandbox.run(self._target, sql)

    def close(self) -> None:
        self._sandbox.close()
        if self._copies:
            self._copies.cleanup()
        self._target = self._copies = None

    def _locate(self) -> Target:
        file = self._engine.url.database or ":memory:"
        on_disk = self._dialect != "postgresql" and not file.startswith((":memory:", "file:"))
        if on_disk and not Path(file).is_file():  # connecting would create it
            raise Unreachable(f"there is no file {file}")
        locate = {"sqlite": self._sqlite, "duckdb": self._duckdb, "postgresql": _postgresql}
        try:
            with closing(self._engine.raw_connection()) as connection:
                return locate[self._dialect](connection.driver_connection)
        except Exception as error:
            raise Unreachable(str(error)) from None

    def _sqlite(self, db: sqlite3.Connection) -> Target:
        files = {name: path for _, name, path in db.execute("PRAGMA database_list")}
        files.pop("temp", None)
        for number, (name, path) in enumerate(files.items()):
            if not path:  # held in memory
                files[name] = str(self._copy_named(str(number)))
                (pages,) = db.execute(f"PRAGMA {_quoted(name)}.page_count").fetchone()
                Path(files[name]).write_bytes(db.serialize(name=name) if pages else b"")
        with closing(sqlite3.connect(":memory:")) as bare:
            own = set(map(tuple, db.execute(_FUNCTIONS))) - set(bare.execute(_FUNCTIONS))
        return Target("sqlite", tuple(files.items()), tuple(name for name, _ in own))

    def _duckdb(self, db: Any) -> Target:
        # The owner holds the file's lock, and DuckDB's guards cannot be lifted once they are set.
        (name,) = db.execute("SELECT current_database()").fetchone()
        path = str(self._copy_named(name))
        db.execute(f"ATTACH {_quoted(path, _APOSTROPHE)} AS oloproof_copy (READ_WRITE)")
        try:
            db.execute(f"COPY FROM DATABASE {_quoted(name)} TO oloproof_copy")
        finally:
            db.execute("DETACH oloproof_copy")
        return Target("duckdb", (("main", path),))

    def _copy_named(self, name: str) -> Path:
        self._copies = self._copies or TemporaryDirectory(prefix="oloproof-")
        return Path(self._copies.name, f"{name}.db")

    def _call(self, name: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """Call a function that the owner gave to SQLite. The row is empty if it raises."""
        sql = f"SELECT {_quoted(name)}({', '.join('?' * len(arguments))})"
        with closing(self._engine.raw_connection()) as connection:
            try:
                return tuple(connection.driver_connection.execute(sql, arguments).fetchone())
            except (sqlite3.Error, UnicodeError):
                return ()


def _postgresql(db: Any) -> Target:
    from psycopg.conninfo import conninfo_to_dict

    info = db.info
    options = conninfo_to_dict(info.dsn if hasattr(info, "dsn") else db.dsn)  # or psycopg2's
    with db.cursor() as cursor:
        cursor.execute(_SESSION_SETTINGS)
        settings = [f"-c{name}={value}" for name, value in cursor.fetchall()]
    escaped = (each.replace("\\", "\\\\").replace(" ", "\\ ") for each in settings)
    options |= {"password": info.password, "options": " ".join([info.options, *escaped])}
    return Target("postgresql", tuple((key, str(value)) for key, value in options.items() if value))


def _quoted(text: str, mark: str = '"') -> str:
    return mark + text.replace(mark, mark * 2) + mark
