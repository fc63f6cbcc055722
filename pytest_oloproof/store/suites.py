"""One suite's cases and results in the store.

They are split into parts that change independently: cases, judgments, outputs and measurements.
Each part is a series of blobs, so a rerun stores only what is new. A long output or trace has a
blob of its own, which is read only when somebody asks for it. Judgments' details and requests'
messages expire, and so have tables of their own.
"""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from pytest_oloproof.model.run import Execution, SuiteRun
from pytest_oloproof.model.trace import Trace
from pytest_oloproof.store import codec, format1
from pytest_oloproof.store.blobs import BlobWriter, Slot, pack, read_slot, unpack
from pytest_oloproof.store.database import Database
from pytest_oloproof.store.records import Record

T = TypeVar("T")

_ROWS_PER_BLOB = 2000
_TRACES_PER_ROW = 50  # neighbours share a system prompt, and so compress well together
_DAY_S = 86400


class SuiteAddress(NamedTuple):
    """A suite's place in the store."""

    run_id: str
    number: int


def write_suite(connection: sqlite3.Connection, address: SuiteAddress, suite: SuiteRun) -> None:
    blobs, expires = BlobWriter(connection), time.time() + suite.retention_days * _DAY_S
    details = []

    def write_part(kind: str, start: int, rows: list[Any]) -> None:
        values = *address, kind, start, blobs.put(rows)
        connection.execute("REPLACE INTO parts VALUES (?, ?, ?, ?, ?)", values)

    for start, cases in _batches(suite.cases, _ROWS_PER_BLOB):
        write_part("cases", start, list(map(codec.case_row, cases)))
    for start, results in _batches(suite.results, _ROWS_PER_BLOB):
        records = list(map(codec.result_row, results))
        executions = [record.pop("execution") for record in records]
        outputs = [blobs.fill_slot(each.pop("output", None)) for each in executions]
        for offset, batch in _batches(executions, _TRACES_PER_ROW):
            if any(messages := [each.get("trace", {}).pop("messages", None) for each in batch]):
                values = *address, start + offset, expires, pack(messages)
                connection.execute("REPLACE INTO messages VALUES (?, ?, ?, ?, ?)", values)
        for execution in (each for each in executions if "trace" in each):
            for reply in _replies(execution["trace"]):  # often the output itself
                reply["text"] = blobs.fill_slot(reply["text"])
            execution["trace"] = blobs.fill_slot(execution["trace"])
        details += [
            (position, name, judgment.pop("details"))
            for position, record in enumerate(records, start)
            for name, judgment in record["judgments"].items()
            if judgment is not True and "details" in judgment
        ]
        write_part("judgments", start, records)
        write_part("outputs", start, outputs)
        write_part("executions", start, executions)
    if blobs.in_slots:
        write_part("in_slots", 0, sorted(blobs.in_slots))
    if details:
        values = *address, expires, pack(details)  # type: ignore[assignment]
        connection.execute("REPLACE INTO details VALUES (?, ?, ?, ?)", values)


class SuiteReader:
    """Reads a suite at once, but for its long outputs and its traces, which it reads on demand."""

    def __init__(self, database: Database, address: SuiteAddress) -> None:
        self._database, self._address = database, address
        self._messages = lru_cache(maxsize=1)(self._read_messages)

    def read(self, connection: sqlite3.Connection, header: Record) -> SuiteRun:
        parts = self._read_parts(connection)
        records = parts["judgments"]
        for position, name, details in self._read_details(connection):
            records[position]["judgments"][name]["details"] = details
        rows = enumerate(zip(records, parts["executions"], parts["outputs"], strict=True))
        results = tuple(
            codec.RESULTS.decode(record, execution=self._execution(position, execution, output))
            for position, (record, execution, output) in rows
        )
        return codec.SUITES.decode(header | {"cases": parts["cases"]}, results=results)

    def read_format1(self, connection: sqlite3.Connection, header: Record) -> SuiteRun:
        parts = self._read_parts(connection)
        rows = zip(parts["judgments"], parts["executions"], strict=True)
        results = [[*row, execution] for row, execution in rows]
        for position, name, details in self._read_details(connection):
            results[position][2][name].append(details)
        return codec.SUITES.decode(format1.upgrade_suite(header, parts["cases"], results))

    def _execution(self, position: int, record: Record, output: Slot) -> Execution:
        if isinstance(output, list) and "trace" not in record:
            return codec.EXECUTIONS.decode(record, output=output[0])
        trace = record.pop("trace", None)
        execution = codec.EXECUTIONS.decode(
            record,
            output=_Deferred(partial(read_slot, self._database, output)),
            trace=_Deferred(partial(self._read_trace, position, trace) if trace else tuple),
        )
        return _DeferredExecution(*execution)

    def _read_parts(self, connection: sqlite3.Connection) -> dict[str, list[Any]]:
        parts: dict[str, list[Any]] = defaultdict(list)
        for kind, packed in connection.execute(
            """SELECT kind, data FROM parts LEFT JOIN blobs ON digest = blob
            WHERE run = ? AND suite = ? ORDER BY kind, position""",
            self._address,
        ):
            parts[kind] += unpack(packed)
        return parts

    def _read_details(self, connection: sqlite3.Connection) -> Any:
        row = connection.execute(
            "SELECT data FROM details WHERE run = ? AND suite = ? AND expires > ?",
            (*self._address, time.time()),
        ).fetchone()
        return unpack(row[0]) if row else ()

    def _read_trace(self, position: int, slot: Slot) -> Trace:
        stored = read_slot(self._database, slot)
        requests = [request | self._read_reply(request) for request in stored["requests"]]
        offset = position % _TRACES_PER_ROW
        messages = self._messages(position - offset)
        with self._database.decoding():
            return codec.decode_trace(
                {"requests": requests, "messages": messages and messages[offset]}
            )

    def _read_reply(self, request: Record) -> Record:
        if "text" not in (reply := request.get("reply", {})):
            return {}
        return {"reply": reply | {"text": read_slot(self._database, reply["text"])}}

    def _read_messages(self, start: int) -> Any:
        with self._database.reading() as connection:
            row = connection.execute(
                "SELECT data FROM messages WHERE run = ? AND suite = ? AND start = ? "
                "AND expires > ?",
                (*self._address, start, time.time()),
            ).fetchone()
            return row and unpack(row[0])


class _Deferred:
    """A value that is read at each use and never held, so that memory stays flat."""

    __slots__ = ("read",)

    def __init__(self, read: Callable[[], Any]) -> None:
        self.read = read

    def __eq__(self, other: object) -> bool:
        return bool(self.read() == other)


class _DeferredExecution(Execution):
    """An execution whose output and trace are still in the store."""

    __slots__ = ()

    @property
    def output(self) -> Any:
        return self._resolve("output")

    @property
    def trace(self) -> Trace:
        return tuple(self._resolve("trace"))

    def _resolve(self, name: str) -> Any:
        value = self[self._fields.index(name)]
        return value.read() if isinstance(value, _Deferred) else value


def _batches(rows: Sequence[T], size: int) -> Iterator[tuple[int, Sequence[T]]]:
    return ((start, rows[start : start + size]) for start in range(0, len(rows), size))


def _replies(trace: Record) -> Iterator[Record]:
    return (each["reply"] for each in trace["requests"] if "text" in each.get("reply", {}))
