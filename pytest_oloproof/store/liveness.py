"""Which processes are still alive.

Each holds a lock on a file of its own, which the operating system drops even after `kill -9`.
The lock is SQLite's: unlike filelock's, it does not live on in a child that the system forks.
"""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path


class Liveness:
    """This process's sign of life in a folder, and the way to check another's."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._name = os.urandom(6).hex()
        self._held: sqlite3.Connection | None = None

    def enter(self) -> str:
        """This process's name, which is alive from now until it leaves or dies."""
        if self._held is None:
            self._folder.mkdir(exist_ok=True)
            self._held = lock(self._folder / self._name, wait_s=0)
        return self._name

    def leave(self) -> None:
        if self._held is not None:
            self._held.close()
            self._held = None
            (self._folder / self._name).unlink(missing_ok=True)

    def is_alive(self, name: str) -> bool:
        """A dead process's file is removed."""
        path = self._folder / name
        if not path.exists():
            return False
        try:
            with closing(lock(path, wait_s=0)):
                pass
        except sqlite3.OperationalError:
            return True
        with suppress(OSError):
            path.unlink()
        return False


def lock(path: Path, wait_s: float) -> sqlite3.Connection:
    """Hold `path` until the connection is closed."""
    connection = sqlite3.connect(
        path, timeout=wait_s, isolation_level=None, check_same_thread=False
    )
    try:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error:
        connection.close()
        raise
    return connection
