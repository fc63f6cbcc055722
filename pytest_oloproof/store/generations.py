"""Which cached calls still hold.

A generation is the calls of one system while nothing that could change them has changed.
"""

import json
import sqlite3
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pytest_oloproof.model.values import compact, digest
from pytest_oloproof.store.database import Database

_RESUMABLE_S = 3600
_DAY_S = 86400


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """A system as it is now."""

    lineage: str  # what stays the same from one generation to the next
    identity: Mapping[str, str]  # a label for each thing that makes it, with a digest
    lasting: bool  # False: its calls serve only to finish an interrupted run
    file_digest: Callable[[str], str]
    read_so_far: Mapping[str, float]  # files, with the time at which each last changed

    def seed(self, also_read: Collection[str] = ()) -> str:
        files = {path: self.file_digest(path) for path in {*self.read_so_far, *also_read}}
        return digest(self.identity, files)


class Generation(NamedTuple):
    id: int
    changes: tuple[str, ...] = ()  # why the one before it no longer holds
    resumed: bool = False  # its calls are those of an interrupted run


class _Stored(NamedTuple):
    id: int
    identity: str
    seed: str
    session: str
    created: float
    used: float
    lasting: bool


class Generations:
    def __init__(self, database: Database, session: str) -> None:
        self._database = database
        self._session = session  # the same for all workers of one run

    def open(self, system: Fingerprint, *, fresh: bool = False, seed: str = "") -> Generation:
        """The generation that still holds, or else a new one."""
        with self._database.writing() as connection:
            known = _known(connection, system)
            if stored := self._holding(connection, known, system, fresh):
                connection.execute(
                    "UPDATE generations SET used = ? WHERE id = ?", (time.time(), stored.id)
                )
                resumed = not system.lasting and stored.session != self._session
                return Generation(stored.id, resumed=resumed)
            seed = seed or _next_seed(connection, known, system)
            created = connection.execute(
                "INSERT INTO generations VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?5, ?6)",
                (system.lineage, _text(system), seed, self._session, time.time(), system.lasting),
            )
            earlier = known and known[0].session != self._session
            changes = _changes(connection, known[0], system) if earlier else []
            if fresh:  # or what was refreshed could come back
                _retire(connection, [each.id for each in known if each.identity == _text(system)])
        return Generation(created.lastrowid or 0, tuple(changes))

    def seed(self, system: Fingerprint) -> str:
        """What stays the same through a generation, and differs in the next."""
        with self._database.reading() as connection:
            known = _known(connection, system)
            stored = self._holding(connection, known, system, fresh=False)
            return stored.seed if stored else _next_seed(connection, known, system)

    def close(self, ids: Collection[int]) -> None:
        """Forget the calls that were kept only in case the run was interrupted."""
        with self._database.writing() as connection:
            passing = connection.execute("SELECT id FROM generations WHERE NOT lasting")
            _retire(connection, [number for (number,) in passing if number in ids])
            _drop(connection, "(lineage = '' OR NOT lasting)", _RESUMABLE_S)

    def prune(self, days: float) -> None:
        with self._database.writing() as connection:
            _drop(connection, "TRUE", days * _DAY_S)
            _drop(connection, "lineage = ''", 0)

    def _holding(
        self, connection: sqlite3.Connection, known: list[_Stored], system: Fingerprint, fresh: bool
    ) -> _Stored | None:
        identity = _text(system)
        for stored in known:
            if stored.identity != identity or stored.lasting != system.lasting:
                continue
            if stored.session == self._session:
                return stored
            lapsed = not system.lasting and time.time() - stored.used > _RESUMABLE_S
            if not (fresh or lapsed or _changes(connection, stored, system)):
                return stored
        return None


def _retire(connection: sqlite3.Connection, ids: list[int]) -> None:
    """No later run finds these. Their calls stay a while, for runs that are using them now."""
    connection.executemany("UPDATE generations SET lineage = '' WHERE id = ?", zip(ids))


def _drop(connection: sqlite3.Connection, condition: str, unused_for_s: float) -> None:
    query = f"SELECT id FROM generations WHERE {condition} AND used < ?"
    ids = connection.execute(query, (time.time() - unused_for_s,)).fetchall()
    connection.executemany("DELETE FROM generations WHERE id = ?", ids)
    for table in ("calls", "reads", "claims"):
        connection.executemany(f"DELETE FROM {table} WHERE generation = ?", ids)


def _text(system: Fingerprint) -> str:
    return compact(dict(sorted(system.identity.items())))


def _known(connection: sqlite3.Connection, system: Fingerprint) -> list[_Stored]:
    """The system's generations, the last used first."""
    rows = connection.execute(
        """SELECT id, identity, seed, session, created, used, lasting FROM generations
        WHERE lineage = ? ORDER BY used DESC""",
        (system.lineage,),
    )
    return [_Stored(*row) for row in rows]


def _next_seed(connection: sqlite3.Connection, known: list[_Stored], system: Fingerprint) -> str:
    return system.seed(_reads(connection, known[0].id) if known else ())


def _reads(connection: sqlite3.Connection, generation: int) -> dict[str, str]:
    return dict(
        connection.execute("SELECT path, digest FROM reads WHERE generation = ?", (generation,))
    )


def _changes(connection: sqlite3.Connection, stored: _Stored, system: Fingerprint) -> list[str]:
    before, now = json.loads(stored.identity), system.identity
    reads = _reads(connection, stored.id)
    changed = {label for label in {*before, *now} if before.get(label) != now.get(label)}
    changed |= {path for path, was in reads.items() if system.file_digest(path) != was}
    # A file that the generation never saw can be part of it only if it is older.
    changed |= {
        path
        for path, changed_at in system.read_so_far.items()
        if path not in reads and changed_at > stored.created
    }
    return sorted(changed)
