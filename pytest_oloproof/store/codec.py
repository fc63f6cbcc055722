"""Results as JSON data: the one form that the store, saved files and workers all use."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from functools import lru_cache
from types import MappingProxyType
from typing import Any, Literal

from pytest_oloproof.model.case import Case
from pytest_oloproof.model.judgment import PASSED, Judgment
from pytest_oloproof.model.run import Criterion, EarlyLook, Execution, Result, Run, Spend, SuiteRun
from pytest_oloproof.model.values import plain

Row = Sequence[Any]


def case_row(case: Case) -> Row:
    return [case.id, case.group_id, case.input, case.expected, case.metadata]


def case_from(row: Row) -> Case:
    return Case(id=row[0], group_id=row[1], input=row[2], expected=row[3], metadata=row[4])


def judgment_row(judgment: Judgment, *, details: bool = True) -> Row | Literal[True]:
    if judgment is PASSED:
        return True
    row = [judgment.passed, judgment.explanation, judgment.score, judgment.status]
    return [*row, judgment.details] if details and judgment.details is not None else row


def judgment_from(row: Row | Literal[True]) -> Judgment:
    return PASSED if row is True else Judgment(*row)


def result_row(result: Result, *, details: bool = True) -> Row:
    """The execution comes last, so that the store can keep it apart."""
    judgments = {
        name: judgment_row(judgment, details=details) for name, judgment in result.judgments.items()
    }
    return [
        result.case_id,
        result.replicate,
        judgments,
        result.origin,
        result.cached_judgments,
        result.execution,
    ]


def result_from(row: Row) -> Result:
    case_id, replicate, judgments, origin, cached_judgments, execution = row
    if all(each is True for each in judgments.values()):
        judged = _all_passed(tuple(judgments))
    else:
        judged = {name: judgment_from(judgment) for name, judgment in judgments.items()}
    call = Execution(*execution[:6])
    return Result(case_id, replicate, call, judged, origin, cached_judgments)


@lru_cache
def _all_passed(criteria: tuple[str, ...]) -> Mapping[str, Judgment]:
    """Most results are this, and in a large run one copy each adds up."""
    return MappingProxyType(dict.fromkeys(criteria, PASSED))


def suite_header(suite: SuiteRun) -> dict[str, Any]:
    return _fields(suite, without=("cases", "results"))


def suite_from(
    header: Mapping[str, Any], cases: Iterable[Row], results: Iterable[Row] = ()
) -> SuiteRun:
    rebuilt: dict[str, Any] = {
        "criteria": tuple(Criterion(**_tupled(each)) for each in header["criteria"]),
        "looks": tuple(EarlyLook(*look) for look in header["looks"]),
        "cases": tuple(map(case_from, cases)),
        "results": tuple(map(result_from, results)),
    }
    return SuiteRun(**_tupled(header) | rebuilt)


def run_header(run: Run) -> dict[str, Any]:
    return _fields(run, without=("suites",))


def run_from(header: Mapping[str, Any], suites: Iterable[SuiteRun] = ()) -> Run:
    rebuilt: dict[str, Any] = {"spend": Spend(*header["spend"][:5]), "suites": tuple(suites)}
    return Run(**_tupled(header) | rebuilt)


def _fields(value: Run | SuiteRun, without: tuple[str, ...]) -> dict[str, Any]:
    names = (each.name for each in fields(value) if each.name not in without)
    return {name: plain(getattr(value, name)) for name in names}


def _tupled(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(item) if isinstance(item, list) else item for key, item in data.items()}
