"""The history of runs.

Cases, outputs and judgments are kept apart, in compressed blobs named by their content, so a
rerun stores only what is new.
"""

import hashlib
import json
import re
import sqlite3
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from pytest_oloproof.errors import ConfigError, listing
from pytest_oloproof.model.run import Run, SuiteRun
from pytest_oloproof.model.values import compact
from pytest_oloproof.store import codec
from pytest_oloproof.store.database import Database

T = TypeVar("T")

_ROWS_PER_BLOB = 2000
_DAY_S = 86400


class Listing(NamedTuple):
    """A run without its suites, and the summary of its last verdict."""

    run: Run
    summary: Mapping[str, Any]

    @property
    def status(self) -> str:
        if self.run.status != "finished":
            return self.run.status
        if not self.summary["complete"]:
            return "partial"
        return "needs review" if self.summary["pending"] else "complete"


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(self, run: Run) -> None:
        with self._database.writing() as connection:
            connection.execute(
                "INSERT INTO runs VALUES (NULL, ?, ?, 1, '{}', ?, '[]')",
                (run.id, self._database.presence.enter(), compact(codec.run_header(run))),
            )

    def save(self, run: Run, summary: Mapping[str, Any], *, listed: bool = True) -> None:
        """Store the run whole or not at all. A baseline from a file is kept, but not listed."""
        suites = compact([codec.suite_header(suite) for suite in run.suites])
        parts = [
            (number, kind, position, _packed(rows))
            for number, suite in enumerate(run.suites)
            for kind, position, rows in _parts(suite)
        ]
        with self._database.writing() as connection:
            connection.execute(
                """INSERT INTO runs VALUES (NULL, ?, NULL, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                SET owner = NULL, summary = excluded.summary, header = excluded.header,
                    suites = excluded.suites""",
                (run.id, listed, compact(summary), compact(codec.run_header(run)), suites),
            )
            for number, kind, position, data in parts:
                name = hashlib.sha256(data).hexdigest()[:32]
                connection.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (name, data))
                connection.execute(
                    "INSERT OR REPLACE INTO parts VALUES (?, ?, ?, ?, ?)",
                    (run.id, number, kind, position, name),
                )
            for number, suite in enumerate(run.suites):
                if details := list(_details(suite)):
                    connection.execute(
                        "INSERT OR REPLACE INTO details VALUES (?, ?, ?, ?)",
                        (
                            run.id,
                            number,
                            time.time() + suite.retention_days * _DAY_S,
                            _packed(details),
                        ),
                    )
        self._drop_expired_details()

    def discard(self, run_id: str) -> None:
        """Forget a run that was begun, but never got as far as a case."""
        with self._database.writing() as connection:
            connection.execute("DELETE FROM runs WHERE id = ?", (run_id,))

    def summarize(self, run_id: str, summary: Mapping[str, Any]) -> None:
        with self._database.writing() as connection:
            connection.execute(
                "UPDATE runs SET summary = ? WHERE id = ?", (compact(summary), run_id)
            )

    def history(self) -> list[Listing]:
        """Newest first."""
        with self._database.reading() as connection:
            rows = connection.execute(
                "SELECT header, owner, summary FROM runs WHERE listed ORDER BY number DESC"
            )
            return [Listing(self._run(head, owner), json.loads(text)) for head, owner, text in rows]

    def has(self, run_id: str) -> bool:
        with self._database.reading() as connection:
            return bool(connection.execute("SELECT 1 FROM runs WHERE id = ?", (run_id,)).fetchone())

    def resolve(self, reference: str) -> str:
        """The id that `latest`, `latest~N` or a prefix stands for."""
        with self._database.reading() as connection:
            rows = connection.execute(
                "SELECT id, listed, owner FROM runs ORDER BY number DESC"
            ).fetchall()
        if back := re.fullmatch(r"latest(?:~(\d+))?", reference):
            alive = self._database.presence.is_alive
            ended = [
                name for name, listed, owner in rows if listed and not (owner and alive(owner))
            ]
            if int(back[1] or 0) >= len(ended):
                raise ConfigError(f"the store has {len(ended)} runs", key=reference)
            return str(ended[int(back[1] or 0)])
        found = [name for name, _, _ in rows if name.startswith((reference, f"run_{reference}"))]
        if len(found) != 1:
            problem = f"could be {listing(found)}" if found else "there is no such run or file"
            raise ConfigError(problem, key=reference)
        return str(found[0])

    def load(self, run_id: str) -> Run:
        self._drop_expired_details()
        with self._database.reading() as connection:
            header, owner, headers = connection.execute(
                "SELECT header, owner, suites FROM runs WHERE id = ?", (run_id,)
            ).fetchone()
            try:
                suites = [
                    _suite(connection, run_id, number, each)
                    for number, each in enumerate(json.loads(headers))
                ]
            except (LookupError, ValueError, TypeError) as error:
                raise self._database.damaged(error) from error
            return replace(self._run(header, owner), suites=tuple(suites))

    def prune(self, keep: int) -> int:
        """Drop all but the newest runs and their baselines, and say how many went."""
        history = [entry.run for entry in self.history()]
        kept = history[:keep] + [run for run in history[keep:] if run.status == "running"]
        names = compact([name for run in kept for name in (run.id, run.baseline_id) if name])
        with self._database.writing() as connection:
            dropped = connection.execute(
                """DELETE FROM runs WHERE id NOT IN (SELECT value FROM json_each(?))
                AND (NOT listed OR id IN (SELECT value FROM json_each(?)))""",
                (names, compact([run.id for run in history])),
            ).rowcount
            for table in ("parts", "details"):
                connection.execute(f"DELETE FROM {table} WHERE run NOT IN (SELECT id FROM runs)")
            connection.execute("DELETE FROM blobs WHERE digest NOT IN (SELECT blob FROM parts)")
        return dropped

    def _run(self, header: str, owner: str | None) -> Run:
        run = codec.run_from(json.loads(header))
        died = owner is not None and not self._database.presence.is_alive(owner)
        return replace(run, status="interrupted") if died else run

    def _drop_expired_details(self) -> None:
        expired = "FROM details WHERE expires <= ?", (time.time(),)
        with self._database.reading() as connection:
            any_expired = connection.execute(f"SELECT 1 {expired[0]}", expired[1]).fetchone()
        if any_expired:
            with self._database.writing() as connection:
                connection.execute(f"DELETE {expired[0]}", expired[1])


def _packed(rows: Sequence[Any]) -> bytes:
    return zlib.compress(compact(rows).encode(), 1)


def _unpacked(data: bytes) -> Any:
    return json.loads(zlib.decompress(data))


def _parts(suite: SuiteRun) -> Iterator[tuple[str, int, list[codec.Row]]]:
    for position, cases in enumerate(_blobfuls(suite.cases)):
        yield "cases", position, [codec.case_row(case) for case in cases]
    for position, results in enumerate(_blobfuls(suite.results)):
        rows = [codec.result_row(result, details=False) for result in results]
        yield "judgments", position, [row[:-1] for row in rows]
        yield "executions", position, [row[-1] for row in rows]


def _blobfuls(rows: Sequence[T]) -> Iterator[Sequence[T]]:
    return (rows[at : at + _ROWS_PER_BLOB] for at in range(0, len(rows), _ROWS_PER_BLOB))


def _details(suite: SuiteRun) -> Iterator[codec.Row]:
    for position, result in enumerate(suite.results):
        for name, judgment in result.judgments.items():
            if judgment.details is not None:
                yield position, name, judgment.details


def _suite(
    connection: sqlite3.Connection, run_id: str, number: int, header: Mapping[str, Any]
) -> SuiteRun:
    rows: dict[str, list[Any]] = defaultdict(list)
    for kind, data in connection.execute(
        """SELECT kind, data FROM parts LEFT JOIN blobs ON digest = blob
        WHERE run = ? AND suite = ? ORDER BY kind, position""",
        (run_id, number),
    ):
        rows[kind] += _unpacked(data)
    results = [
        [*row, call] for row, call in zip(rows["judgments"], rows["executions"], strict=True)
    ]
    for (data,) in connection.execute(
        "SELECT data FROM details WHERE run = ? AND suite = ?", (run_id, number)
    ):
        for position, name, details in _unpacked(data):
            results[position][2][name].append(details)
    return codec.suite_from(header, rows["cases"], results)
