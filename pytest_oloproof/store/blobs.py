"""JSON data in the store, compressed and named by its content, so that each is kept once."""

import hashlib
import json
import sqlite3
import zlib
from collections.abc import Sequence
from typing import Any

from pytest_oloproof.model.values import compact
from pytest_oloproof.store.database import Database, StoreError

# A list that holds a short value, or the name of the blob that holds a long one.
Slot = list[Any] | str
_LONG_CHARACTERS = 512  # for a shorter value, a blob's name and index entry would cost too much


def pack(data: Any) -> bytes:
    return _compress(compact(data))


def unpack(packed: bytes) -> Any:
    return json.loads(zlib.decompress(packed))


def _compress(text: str) -> bytes:
    return zlib.compress(text.encode(), 1)


def _name_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class BlobWriter:
    """Adds blobs within one transaction, and notes those that slots refer to."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.in_slots: set[str] = set()
        self._connection = connection

    def put(self, data: Any) -> str:
        return self._put_text(compact(data))

    def fill_slot(self, data: Any) -> Slot:
        if len(text := compact(data)) < _LONG_CHARACTERS:
            return [data]
        self.in_slots.add(name := self._put_text(text))
        return name

    def fill_slots(self, values: Sequence[Any]) -> list[Slot]:
        """Like `fill_slot` for each. Many long values are compressed on all cores."""
        slots: list[Slot] = []
        new: dict[str, str] = {}
        for value in values:
            if len(text := compact(value)) < _LONG_CHARACTERS:
                slots.append([value])
                continue
            slots.append(name := _name_of(text))
            if name not in self.in_slots and not self._has(name):
                new[name] = text
            self.in_slots.add(name)
        if new:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor() as threads:
                rows = zip(new, threads.map(_compress, new.values()), strict=True)
                self._connection.executemany("INSERT INTO blobs VALUES (?, ?)", rows)
        return slots

    def _has(self, name: str) -> bool:
        found = self._connection.execute("SELECT 1 FROM blobs WHERE digest = ?", [name])
        return found.fetchone() is not None

    def _put_text(self, text: str) -> str:
        if not self._has(name := _name_of(text)):
            self._connection.execute("INSERT INTO blobs VALUES (?, ?)", (name, _compress(text)))
        return name


def read_slot(database: Database, slot: Slot) -> Any:
    if isinstance(slot, list):
        return slot[0]
    with database.reading() as connection:
        row = connection.execute("SELECT data FROM blobs WHERE digest = ?", [slot]).fetchone()
        if row is None:
            raise StoreError("The run was pruned from the store while it was being read.")
        return unpack(row[0])


def drop_unused_blobs(connection: sqlite3.Connection) -> None:
    lists = connection.execute(
        "SELECT data FROM blobs WHERE digest IN (SELECT blob FROM parts WHERE kind = 'in_slots')"
    )
    in_slots = {name for (packed,) in lists for name in unpack(packed)}
    connection.execute(
        """DELETE FROM blobs WHERE digest NOT IN (SELECT blob FROM parts)
        AND digest NOT IN (SELECT blob FROM messages)
        AND digest NOT IN (SELECT value FROM json_each(?))""",
        [compact(list(in_slots))],
    )
