"""The replies of paid calls, and the claims that keep two processes from making the same one."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_oloproof.results import Spend
from pytest_oloproof.store.database import Database
from pytest_oloproof.values import compact

_AMONG = "generation = ? AND key IN (SELECT value FROM json_each(?))"


class Lookup(NamedTuple):
    replies: dict[str, str]
    elsewhere: set[str]  # another live process is making these calls


class Calls:
    """One generation's calls."""

    def __init__(self, database: Database, generation: int) -> None:
        self._database = database
        self._generation = generation

    def claim(self, keys: Sequence[str]) -> Lookup:
        """Look the keys up, and claim those that nobody has answered or claimed."""
        presence = self._database.presence
        among = self._generation, compact(keys)
        with self._database.writing() as connection:
            replies = dict(
                connection.execute(f"SELECT key, reply FROM calls WHERE {_AMONG}", among)
            )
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
        return Lookup(replies, elsewhere)

    def decoded(self, reply: str) -> Any:
        try:
            return json.loads(reply)
        except ValueError as error:
            raise self._database.damaged("a cached reply is unreadable") from error

    def settle(
        self, replies: Mapping[str, str | None], reads: Mapping[str, str], written: Collection[str]
    ) -> None:
        """Keep replies together with the files that they rest on. None only frees the claim."""
        generation = self._generation
        kept = compact({key: reply for key, reply in replies.items() if reply is not None})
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
                """INSERT INTO reads VALUES (?, ?, ?) ON CONFLICT (generation, path)
                DO UPDATE SET digest = 'changed meanwhile' WHERE digest != excluded.digest""",
                [(generation, path, content) for path, content in reads.items()],
            )
            connection.executemany(
                "DELETE FROM reads WHERE generation = ? AND path = ?",
                [(generation, path) for path in written],
            )
            connection.execute(
                "UPDATE generations SET used = ? WHERE id = ?", (time.time(), generation)
            )


def add_spending(database: Database, account: str, spend: Spend) -> Spend:
    """Add to an account that several workers draw on, and return its total."""
    with database.writing() as connection:
        connection.execute("INSERT OR IGNORE INTO spending VALUES (?, 0, 0, 0)", (account,))
        connection.execute(
            """UPDATE spending SET calls = calls + ?, tokens = tokens + ?, usd = usd + ?
            WHERE account = ?""",
            (*spend, account),
        )
        total = connection.execute(
            "SELECT calls, tokens, usd FROM spending WHERE account = ?", (account,)
        )
        return Spend(*total.fetchone())
