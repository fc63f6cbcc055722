"""The `sql_result` evaluator."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from pydantic import Field, PrivateAttr

from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.evaluators.sql.function import FunctionDatabase
from pytest_oloproof.evaluators.sql.query import MAX_BYTES, Limits, Result, Unreachable, UnsafeRole
from pytest_oloproof.evaluators.sql.rating import Rating, rate
from pytest_oloproof.evaluators.sql.tables import ROWS_SHOWN, encodable, table
from pytest_oloproof.evaluators.sql.url import UrlDatabase, refusal, without_secrets
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import DetailsView, TruthLocation
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.values import ABSENT, excerpt

_ROWS_SHOWN_IF_GOOD = 5
_TRUTHS_KEPT = 4096


class Database(Protocol):
    def check(self) -> None:
        """Raise UnsafeRole if queries could do harm."""

    def place(self, case: Case) -> str:
        """Cases with the same place are answered from the same data."""

    def run(self, case: Case, sql: str) -> Result: ...
    def close(self) -> None: ...


class Queries:
    """Runs SQL on a database, and remembers the ground truths that were run last."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._truths: dict[tuple[str, str], Result] = {}
        self._size = 0

    def run(self, case: Case, sql: Any) -> Result:
        if not isinstance(sql, str) or "\0" in sql:  # drivers would stop reading at the NUL
            return Result(error=f"{excerpt(sql)} is not SQL text")
        return self.database.run(case, sql) if _bare(sql) else Result(error="it is empty")

    def truth(self, case: Case, sql: Any) -> Result:
        key = self.database.place(case), repr(sql)
        if key not in self._truths:
            result = self.run(case, sql)
            self._size += result.size
            while self._truths and (self._size > MAX_BYTES or len(self._truths) >= _TRUTHS_KEPT):
                self._size -= self._truths.pop(next(iter(self._truths))).size
            self._truths[key] = result
        return self._truths[key]


class SqlResult(Evaluator):
    """Runs the generated SQL and the ground truth, and compares the rows that they return."""

    type: ClassVar[str] = "sql_result"
    can_judge_again: ClassVar[bool] = True
    can_preview: ClassVar[bool] = True
    details_view: ClassVar[DetailsView] = "tables"
    incidental: ClassVar[frozenset[str]] = frozenset({"database"})  # `definition` describes it

    database: Any = Field(repr=False)  # a URL, a SQLAlchemy engine, or a function
    undecided: Literal["review", "bad"] = "review"
    timeout_s: float = Field(default=30, gt=0, le=86_400)
    max_rows: int = Field(default=100_000, ge=1, le=1_000_000_000)
    max_memory_mb: int = Field(default=2048, ge=256)
    significant_digits: int = Field(default=4, ge=1, le=15)
    round_integers: bool = False

    _queries: Queries = PrivateAttr()

    def prepare(self) -> None:
        database = self._open(self._folder)
        self._queries = Queries(database)
        try:
            database.check()
        except UnsafeRole as error:
            database.close()
            raise refusal(str(error)) from None
        except Unreachable:
            pass  # it may be back in time; if not, each case says so

    def close(self) -> None:
        if queries := getattr(self, "_queries", None):
            queries.database.close()
            self._queries = Queries(queries.database)

    def definition(self) -> dict[str, Any]:
        database = self.database
        if _is_engine(database):
            database = database.url.render_as_string()
        elif callable(database):
            function = getattr(database, "func", database)  # a partial's arguments may be secret
            named = function if hasattr(function, "__qualname__") else type(function)
            database = f"{named.__module__}:{named.__qualname__}"
        return {**super().definition(), "database": without_secrets(str(database))}

    def truth_location(self) -> TruthLocation:
        return TruthLocation(self.field, self.expected_field or "sql", whole_if="text")

    def judge(self, case: Case, value: Any) -> Judgment:
        try:
            return self._judge(case, value)
        except Unreachable as error:
            return Judgment.missing(_outage(error))

    def preview(self, case: Case, sql: str) -> dict[str, Any]:
        """The result of `sql` on the case's database, as a table for the review page."""
        try:
            return table(sql, self._queries.run(case, sql))
        except Unreachable as error:
            return table(sql, Result(error=_outage(error)))

    def _judge(self, case: Case, value: Any) -> Judgment:
        queries, expected = self._queries, self.expected(case)
        sql = _text(value)
        if expected is ABSENT or expected is None or not _bare(_text(expected)):
            details = _details(table(sql, queries.run(case, value)), None)
            return Judgment.needs_review("There is no ground truth to compare with.", details)
        truth = queries.truth(case, expected)
        same_text = isinstance(value, str) and _bare(value) == _bare(_text(expected))
        output = truth if same_text else queries.run(case, value)
        if truth.error is not None:
            rating = Rating(None, f"The ground truth fails to run: {truth.error}")
        elif same_text:
            rating = Rating(True, "The SQL is the same as the ground truth.")
        else:
            rating = rate(output, truth, self.significant_digits, self.round_integers)
        most = _ROWS_SHOWN_IF_GOOD if rating.good else ROWS_SHOWN
        details = _details(
            table(sql, output, rating.output_marks, most),
            table(_text(expected), truth, rating.expected_marks, most),
        )
        explanation = encodable(rating.explanation)
        if truth.error is not None:
            return Judgment(
                explanation=explanation, status="pending", details=details, fault="ground_truth"
            )
        if rating.good is None and self.undecided == "review":
            return Judgment.needs_review(explanation, details)
        return Judgment(passed=bool(rating.good), explanation=explanation, details=details)

    def _open(self, folder: Path) -> Database:
        limits = Limits(self.timeout_s, self.max_rows, self.max_memory_mb, self.significant_digits)
        if isinstance(self.database, str):
            return UrlDatabase(self.database, folder, limits)
        if _is_engine(self.database):
            from pytest_oloproof.evaluators.sql.engine import EngineDatabase

            return EngineDatabase(self.database, limits)
        if callable(self.database):
            return FunctionDatabase(self.database, limits)
        raise refusal("must be a URL, a SQLAlchemy engine, or a function that runs a query")


def _is_engine(database: object) -> bool:
    return hasattr(database, "raw_connection") and not hasattr(database, "sync_engine")


def _text(sql: Any) -> str:
    return sql if isinstance(sql, str) else excerpt(sql)


def _bare(sql: str) -> str:
    return sql.strip().removesuffix(";").rstrip()


def _details(output: object, expected: object) -> dict[str, Any]:
    return {"kind": "tables", "output": output, "expected": expected}


def _outage(error: Unreachable) -> str:
    if isinstance(error, UnsafeRole):
        return f"The database was not used: {error}"
    return encodable(
        f"The database cannot be reached: {without_secrets(' '.join(str(error).split()))}"
    )
