"""The cases as the page's script shows them, within a size that a browser opens at once."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_oloproof.gate.analysis import SuiteAnalysis
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.rating import Rating
from pytest_oloproof.model.run import Result
from pytest_oloproof.model.values import compact
from pytest_oloproof.report.cases import word_for

MOST_ROWS, MOST_BYTES = 20_000, 24_000_000
_TEXT_BYTES, _TABLE_BYTES = 10_000_000, 8_000_000
_URGENCY = ("pending", "broken", "errored", "missed", "fixed", "passed", "not run")


class CaseRow(NamedTuple):
    """One replicate of one case."""

    analysis: SuiteAnalysis
    case: Case
    replicate: int
    result: Result | None  # as the evaluators left it
    outcome: str  # with people's ratings
    change: str | None  # against the baseline

    @property
    def suite(self) -> str:
        return self.analysis.suite.name


class Shortener:
    """Cuts values to a width, and remembers whether it had to."""

    def __init__(self, width: int = sys.maxsize) -> None:
        self._width, self.cut = width, False

    def __call__(self, value: Any) -> str | list[tuple[str, str]] | None:
        """Text, or a pair of texts for each field of an object."""
        if isinstance(value, dict) and 0 < len(value) <= 20:
            width = max(200, self._width // len(value))
            return [(self._text(key, 80), self._text(part, width)) for key, part in value.items()]
        return None if value is None else self._text(value, self._width)

    def _text(self, value: Any, width: int) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if len(text) <= width:
            return text
        self.cut = True
        return f"{text[:width]}… [{len(text) - width:,} more characters]"


def listed(verdict: Verdict) -> dict[str, Any]:
    """Where not all fit, those that need attention come first."""
    every = list(rows(verdict))
    urgent = sorted(range(len(every)), key=lambda at: _urgency(every[at]))[:MOST_ROWS]
    width = max(300, _TEXT_BYTES // (2 * len(urgent) or 1))
    shown, size = {}, 0
    for at in urgent:
        shown[at] = row_data(every[at], Shortener(width), tables=size < _TABLE_BYTES)
        if (size := size + len(compact(shown[at]))) > MOST_BYTES:
            break
    return {
        "run": verdict.run.id,
        "rows": [shown[at] for at in sorted(shown)],
        "total": len(every),
        "outcomes": Counter(row.outcome for row in every),
    }


def rows(verdict: Verdict) -> Iterator[CaseRow]:
    """In the data set's order, with each group together."""
    for suite, analysis in zip(verdict.run.suites, verdict.analyses, strict=True):
        rated, flips = analysis.suite, analysis.flips.values()
        changes = {name: "fixed" for each in flips for name in each.fixed}
        changes |= {name: "broken" for each in flips for name in each.broken}
        cases = {case.id: case for case in suite.cases}
        results = {(each.case_id, each.replicate): each for each in suite.results}
        outcomes = {(each.case_id, each.replicate): each.outcome for each in rated.results}
        for name in (name for unit in suite.units().values() for name in unit):
            for replicate in range(suite.replicates):
                key, change = (name, replicate), changes.get(name)
                outcome = outcomes.get(key, "not run")
                yield CaseRow(analysis, cases[name], replicate, results.get(key), outcome, change)


def case_data(case: Case, result: Result | None, short: Shortener) -> dict[str, Any]:
    """All that a person may see without learning what an evaluator said."""
    return {
        "id": case.id,
        "group": case.group_id,
        "input": short(case.input),
        "expected": short(case.expected),
        "metadata": short(dict(case.metadata) or None),
        "output": result and short(result.execution.output),
        "error": result and short(result.execution.error),
    }


def row_data(row: CaseRow, short: Shortener, tables: bool = True) -> dict[str, Any]:
    judgments, ratings, suite = [], row.analysis.ratings, row.analysis.suite
    for name, judgment in row.result.judgments.items() if row.result else ():
        said: dict[str, Any] = {"name": name, "word": word_for(judgment)}
        said["why"] = short(judgment.explanation)
        details, criterion = judgment.details, suite.criterion(name)
        if details is None or not (criterion and criterion.details_view == "tables"):
            said["details"] = short(details)
        elif tables:
            said["tables"] = details
        else:
            short.cut = True
        if rating := ratings.get((row.case.id, row.replicate, name)):
            said["rating"] = _rating_data(rating)
        judgments.append(_without_blanks(said))
    data = case_data(row.case, row.result, short) | {
        "suite": row.suite,
        "system": suite.system_name,
        "replicate": row.replicate,
        "outcome": row.outcome,
        "change": row.change,
        "ms": row.result and row.result.execution.latency_ms,
        "origin": row.result and row.result.origin,
        "judgments": judgments,
        "cut": short.cut or None,
    }
    return _without_blanks(data)


def _rating_data(rating: Rating) -> Any:
    return {"word": rating.rating, "by": rating.by, "at": rating.at, "note": rating.note}


def _without_blanks(data: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if value is not None}


def _urgency(row: CaseRow) -> int:
    return min(_URGENCY.index(word) for word in (row.outcome, row.change) if word)
