"""One suite's cases and results in the store.

They are split into parts that change independently: cases, judgments, measurements, outputs and
traces. Each part is a series of blobs, so a rerun stores only what is new. A long output or trace
has a blob of its own, which is read only when somebody asks for it. Judgments' details and
requests' messages expire, and so have tables of their own.
"""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from pytest_oloproof.model.run import Execution, Result, SuiteRun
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

    def write_part(kind: str, start: int, data: Any) -> None:
        values = *address, kind, start, blobs.put(data)
        connection.execute("REPLACE INTO parts VALUES (?, ?, ?, ?, ?)", values)

    for start, cases in _batches(suite.cases, _ROWS_PER_BLOB):
        write_part("cases", start, list(map(codec.case_row, cases)))
    for start, results in _batches(suite.results, _ROWS_PER_BLOB):
        records = list(map(codec.result_row, results))
        executions = [record.pop("execution") for record in records]
        outputs = blobs.fill_slots([each.pop("output", None) for each in executions])
        traces = [each.pop("trace", None) for each in executions]
        for offset, batch in _batches(traces, _TRACES_PER_ROW):
            if any(messages := [each and each.pop("messages", None) for each in batch]):
                row = *address, start + offset, expires, blobs.put({"messages": messages})
                connection.execute("REPLACE INTO messages VALUES (?, ?, ?, ?, ?)", row)
        details += [
            (position, name, judgment.pop("details"))
            for position, record in enumerate(records, start)
            for name, judgment in record["judgments"].items()
            if judgment is not True and "details" in judgment
        ]
        write_part("judgments", start, codec.RESULTS.to_columns(records))
        write_part("executions", start, codec.EXECUTIONS.to_columns(executions))
        write_part("outputs", start, outputs)
        write_part("traces", start, [each and _fill_trace_slot(blobs, each) for each in traces])
    if blobs.in_slots:
        write_part("in_slots", 0, sorted(blobs.in_slots))
    if details:
        values = *address, expires, pack(details)
        connection.execute("REPLACE INTO details VALUES (?, ?, ?, ?)", values)


def _fill_trace_slot(blobs: BlobWriter, trace: Record) -> Slot:
    for reply in (request.get("reply", {}) for request in trace["requests"]):
        if "text" in reply:  # it is often the output itself, and then shares the output's blob
            reply["text"] = blobs.fill_slot(reply["text"])
    return blobs.fill_slot(trace)


class SuiteReader:
    """Reads a suite at once, but for its long outputs and its traces, which it reads on demand."""

    def __init__(self, database: Database, address: SuiteAddress) -> None:
        self._database, self._address = database, address
        self._messages = lru_cache(maxsize=1)(self._read_messages)

    def read(self, connection: sqlite3.Connection, header: Record) -> SuiteRun:
        parts = self._read_parts(connection)
        details: dict[int, Record] = defaultdict(dict)
        for position, name, data in self._read_details(connection):
            details[position][name] = data
        results: list[Result] = []
        batches = (parts[kind] for kind in ("judgments", "executions", "outputs", "traces"))
        for columns, measurements, outputs, traces in zip(*batches, strict=True):
            for position, judgments in enumerate(columns["judgments"], len(results)):
                for name, data in details[position].items() if position in details else ():
                    judgments[name]["details"] = data
            executions = self._executions(len(results), measurements, outputs, traces)
            results += codec.RESULTS.from_columns(columns, execution=executions)
        cases = chain(*parts["cases"])
        return codec.SUITES.decode(header | {"cases": cases}, results=tuple(results))

    def read_format1(self, connection: sqlite3.Connection, header: Record) -> SuiteRun:
        parts = self._read_parts(connection)
        rows = zip(chain(*parts["judgments"]), chain(*parts["executions"]), strict=True)
        results = [[*row, execution] for row, execution in rows]
        for position, name, details in self._read_details(connection):
            results[position][2][name].append(details)
        return codec.SUITES.decode(format1.upgrade_suite(header, chain(*parts["cases"]), results))

    def _executions(
        self, start: int, measurements: Record, outputs: list[Slot], traces: list[Slot | None]
    ) -> list[Execution]:
        at_hand = [
            each[0] if isinstance(each, list) else _Deferred(read_slot, self._database, each)
            for each in outputs
        ]
        executions = codec.EXECUTIONS.from_columns(measurements, output=at_hand)
        for offset, trace in enumerate(traces):
            if trace or isinstance(at_hand[offset], _Deferred):
                deferred: Any = _Deferred(self._read_trace, start + offset, trace) if trace else ()
                executions[offset] = _DeferredExecution(
                    *executions[offset]._replace(trace=deferred)
                )
        return executions

    def _read_parts(self, connection: sqlite3.Connection) -> dict[str, list[Any]]:
        """The contents of each part's blobs, in order."""
        parts: dict[str, list[Any]] = defaultdict(list)
        for kind, packed in connection.execute(
            """SELECT kind, data FROM parts LEFT JOIN blobs ON digest = blob
            WHERE run = ? AND suite = ? ORDER BY kind, position""",
            self._address,
        ):
            parts[kind].append(unpack(packed))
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
                """SELECT data FROM messages JOIN blobs ON digest = blob
                WHERE run = ? AND suite = ? AND start = ? AND expires > ?""",
                (*self._address, start, time.time()),
            ).fetchone()
            return row and unpack(row[0])["messages"]


class _Deferred:
    """A value that is read at each use and never held, so that memory stays flat."""

    __slots__ = ("read",)

    def __init__(self, read: Callable[..., Any], *arguments: Any) -> None:
        self.read = partial(read, *arguments)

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
