"""The SQLite file that runs and workers share."""

import json
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_oloproof.errors import OloproofError, shown_path
from pytest_oloproof.files.atomic import private_folder
from pytest_oloproof.model.values import printable
from pytest_oloproof.store.location import store_path
from pytest_oloproof.store.presence import Presence

FORMAT = 1
_SCHEMA = (
    """CREATE TABLE runs (
        number INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, owner TEXT, listed INTEGER NOT NULL,
        summary TEXT NOT NULL, header TEXT NOT NULL, suites TEXT NOT NULL)""",
    """CREATE TABLE parts (
        run TEXT, suite INTEGER, kind TEXT, position INTEGER, blob TEXT NOT NULL,
        PRIMARY KEY (run, suite, kind, position)) WITHOUT ROWID""",
    "CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL)",
    """CREATE TABLE details (
        run TEXT, suite INTEGER, expires REAL NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (run, suite))""",
    """CREATE TABLE generations (
        id INTEGER PRIMARY KEY AUTOINCREMENT, lineage TEXT NOT NULL, identity TEXT NOT NULL,
        seed TEXT NOT NULL, session TEXT NOT NULL, created REAL NOT NULL, used REAL NOT NULL,
        lasting INTEGER NOT NULL)""",
    """CREATE TABLE reads (
        generation INTEGER, path TEXT, digest TEXT NOT NULL, PRIMARY KEY (generation, path))""",
    """CREATE TABLE calls (
        generation INTEGER, key TEXT, reply TEXT NOT NULL, PRIMARY KEY (generation, key))""",
    """CREATE TABLE claims (
        generation INTEGER, key TEXT, owner TEXT NOT NULL,
        PRIMARY KEY (generation, key)) WITHOUT ROWID""",
    "CREATE TABLE spending (account TEXT PRIMARY KEY, calls INTEGER, tokens INTEGER, usd REAL)",
)
_NO_FAULT_OF_THE_FILE = tuple(
    f"SQLITE_{name}" for name in ("BUSY", "CANTOPEN", "FULL", "IOERR", "PERM", "READONLY", "TOOBIG")
)


class StoreError(OloproofError):
    """The store cannot be read or written."""


class Database:
    """One connection, shared by this process's threads."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = store_path(folder)
        self._lock = threading.RLock()
        with self._explained():
            private_folder(folder)
            self.presence = Presence(self.path.with_suffix(".live"))
            self._connection = sqlite3.connect(
                self.path, timeout=120, isolation_level=None, check_same_thread=False
            )
            # Expired result rows must be gone, not merely unlinked.
            self._connection.execute("PRAGMA secure_delete = ON")
        if self._format() == 0:
            self._create()
        if (found := self._format()) != FORMAT:
            raise StoreError(
                f"The store {shown_path(self.path)} has format {found}, and this release reads "
                f"format {FORMAT}. Upgrade pytest-oloproof."
            )

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    def shrink(self) -> None:
        with self._lock, self._explained():
            self._connection.execute("VACUUM")

    def close(self) -> None:
        with self._lock:
            self._connection.close()
        self.presence.leave()

    def damaged(self, cause: object) -> StoreError:
        return StoreError(
            f"The store {shown_path(self.path)} is damaged: {printable(str(cause))[:200]}. "
            "Move it aside to start a new one; ratings and saved runs are not in it."
        )

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained(), self._connection as connection:
            connection.execute(begin)
            yield connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, json.JSONDecodeError, zlib.error) as error:
            code = getattr(error, "sqlite_errorname", "")
            if not isinstance(error, OSError) and not code.startswith(_NO_FAULT_OF_THE_FILE):
                raise self.damaged(error) from error
            raise StoreError(
                f"The store {shown_path(self.path)} cannot be used: {error}. "
                "Check the disk's free space and the folder's permissions."
            ) from error

    def _format(self) -> int:
        with self.reading() as connection:
            return int(connection.execute("PRAGMA user_version").fetchone()[0])

    def _create(self) -> None:
        with self.writing() as connection:
            if connection.execute("PRAGMA user_version").fetchone()[0] == 0:
                for statement in _SCHEMA:
                    connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {FORMAT}")
