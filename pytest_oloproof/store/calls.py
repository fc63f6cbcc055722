"""The replies of paid calls, and the claims that keep two processes from making the same one."""

import json
import time
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pytest_oloproof.model.run import Spend
from pytest_oloproof.model.values import compact
from pytest_oloproof.store.database import Database

CHANGED_MEANWHILE = "changed meanwhile"  # in place of a digest: it matches no file
_AMONG = "generation = ? AND key IN (SELECT value FROM json_each(?))"


class FilesUsed(NamedTuple):
    """Digests, by path."""

    read: dict[str, str]
    rewritten: dict[str, str]  # the system changes these itself, so they count as it left them


class Lookup(NamedTuple):
    replies: dict[str, Any]
    elsewhere: set[str]  # another live process is making these calls


class Calls:
    """One generation's calls."""

    def __init__(self, database: Database, generation: int) -> None:
        self._database = database
        self._generation = generation
        self._saved = FilesUsed({}, {})

    def claim(self, keys: Sequence[str]) -> Lookup:
        """Look the keys up, and claim those that nobody has answered or claimed."""
        presence = self._database.presence
        among = self._generation, compact(keys)
        with self._database.writing() as connection:
            found = connection.execute(f"SELECT key, reply FROM calls WHERE {_AMONG}", among)
            replies = {key: str(text) for key, text in found}
            owners = dict(
                connection.execute(f"SELECT key, owner FROM claims WHERE {_AMONG}", among)
            )
            me = presence.enter()
            alive = {owner for owner in set(owners.values()) - {me} if presence.is_alive(owner)}
            elsewhere = {key for key, owner in owners.items() if owner in alive} - replies.keys()
            free = [key for key in keys if key not in replies and key not in elsewhere]
            connection.execute(
                "INSERT OR REPLACE INTO claims SELECT ?, value, ? FROM json_each(?)",
                (self._generation, me, compact(free)),
            )
        if any(_sealed(text[8:]) != text for text in replies.values()):
            raise self._database.damaged("a cached reply does not match its checksum")
        return Lookup({key: json.loads(text[8:]) for key, text in replies.items()}, elsewhere)

    def settle(self, replies: Mapping[str, str | None], files: FilesUsed) -> None:
        """Keep replies together with the files that they rest on. None only frees the claim."""
        generation = self._generation
        kept = compact({key: _sealed(text) for key, text in replies.items() if text is not None})
        read, rewritten = (
            [(generation, *row) for row in now.items() - before.items()]
            for now, before in zip(files, self._saved, strict=True)
        )
        with self._database.writing() as connection:
            # A second try never replaces the first, or a later gate would see the best of several.
            connection.execute(
                "INSERT OR IGNORE INTO calls SELECT ?, key, value FROM json_each(?)",
                (generation, kept),
            )
            connection.execute(
                f"DELETE FROM claims WHERE {_AMONG} AND owner = ?",
                (generation, compact(list(replies)), self._database.presence.enter()),
            )
            connection.executemany(
                f"""INSERT INTO reads VALUES (?, ?, ?) ON CONFLICT (generation, path)
                DO UPDATE SET digest = '{CHANGED_MEANWHILE}' WHERE digest != excluded.digest""",
                read,
            )
            connection.executemany("INSERT OR REPLACE INTO reads VALUES (?, ?, ?)", rewritten)
            connection.execute(
                "UPDATE generations SET used = ? WHERE id = ?", (time.time(), generation)
            )
        self._saved = files


def _sealed(text: str) -> str:
    """SQLite does not notice a changed byte, which could turn a miss into a pass."""
    return f"{zlib.crc32(text.encode()):08x}{text}"


def add_spending(database: Database, account: str, spend: Spend) -> Spend:
    """Add to an account that several workers draw on, and return its total."""
    with database.writing() as connection:
        connection.execute("INSERT OR IGNORE INTO spending VALUES (?, 0, 0, 0)", (account,))
        connection.execute(
            """UPDATE spending SET calls = calls + ?, tokens = tokens + ?, usd = usd + ?
            WHERE account = ?""",
            (*spend[:3], account),
        )
        total = connection.execute(
            "SELECT calls, tokens, usd FROM spending WHERE account = ?", (account,)
        )
        return Spend(*total.fetchone())
