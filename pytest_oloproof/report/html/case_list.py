"""The cases as the page's script shows them, within a size that a browser opens at once.

A row has a summary, which the list needs, and a body, which the script parses only when the row is
opened or searched. Bodies stay plain JSON, so that credentials can be found and hidden in the page.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from pytest_oloproof.gate.analysis import SuiteAnalysis
from pytest_oloproof.gate.metrics.base import Confusion
from pytest_oloproof.gate.metrics.rates import flaky_cases
from pytest_oloproof.gate.rules import Decision
from pytest_oloproof.gate.table import Table
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.rating import Rating
from pytest_oloproof.model.run import Result, SuiteRun
from pytest_oloproof.model.values import compact, digest
from pytest_oloproof.report import transcript
from pytest_oloproof.report.cases import word_for
from pytest_oloproof.report.transcript import Step, Transcript

MOST_ROWS, MOST_BYTES = 20_000, 24_000_000
_TEXT_BYTES = 10_000_000
_RICH_ROWS, _RICH_BYTES = 2_000, 8_000_000  # for rows with transcripts or result tables
_BODIES_PER_BATCH = 100
_TITLE_WIDTH = 200
_MOST_MISTAKES = 100
_URGENCY = ("pending", "broken", "errored", "missed", "flaky", "fixed", "passed", "not run")

Json = dict[str, Any]


class CaseSet(NamedTuple):
    """Cases that the overview counts and links to, such as those broken on one criterion."""

    word: str  # broken, fixed, lower, higher or flaky
    criterion: str
    label: str  # the criterion, with its suite and system where the run has several
    ids: list[str]


class CaseRow(NamedTuple):
    """One replicate of one case."""

    analysis: SuiteAnalysis
    case: Case
    replicate: int
    result: Result | None  # as the evaluators left it
    outcome: str  # with people's ratings
    marks: list[tuple[str, str]]  # the word and the label of each set that this row stands for


class Shortener:
    """Cuts values to a width, and remembers whether it had to."""

    def __init__(self, width: int = sys.maxsize, *, rich: bool = True) -> None:
        """Unless `rich`, there is no room for transcripts and result tables."""
        self._width, self.rich, self.cut = width, rich, not rich

    def __call__(self, value: Any) -> str | list[tuple[str, str]] | None:
        """Text, or a pair of texts for each field of an object."""
        if isinstance(value, dict) and 0 < len(value) <= 20:
            width = max(200, self._width // len(value))
            return [(self._text(key, 80), self._text(part, width)) for key, part in value.items()]
        return None if value is None else self._text(value, self._width)

    def steps(self, steps: list[Step]) -> list[Json]:
        size = sum(len(step.text) + len(step.result or "") for step in steps)
        width = self._width if size <= self._width else max(300, self._width // len(steps))
        return [
            {
                name: self._text(text, width)
                for name in Step.__slots__
                if (text := getattr(step, name)) is not None
            }
            for step in steps
        ]

    def _text(self, value: Any, width: int) -> str:
        if len(text := transcript.value_text(value)) <= width:
            return text
        self.cut = True
        return f"{text[:width]}… [{len(text) - width:,} more characters]"


def listed(verdict: Verdict, *, traces: bool = False) -> Json:
    """Where not all rows fit, those that need attention come first.

    `traces` adds what was sent to models, which holds prompts and documents.
    """
    every = list(rows(verdict))
    urgent = sorted(range(len(every)), key=lambda at: _urgency(every[at]))[:MOST_ROWS]
    width = max(300, _TEXT_BYTES // ((3 if verdict.baseline else 2) * len(urgent) or 1))
    shown: dict[int, tuple[Json, str]] = {}
    size = rich_rows = rich_size = 0
    for at in urgent:
        short = Shortener(width, rich=rich_rows < _RICH_ROWS and rich_size < _RICH_BYTES)
        body = _body(every[at], short, traces)
        summary, text = shown[at] = _summary(every[at]), compact(body)
        if _is_rich(body):
            rich_rows, rich_size = rich_rows + 1, rich_size + len(text)
        if (size := size + len(text) + len(compact(summary))) > MOST_BYTES:
            break
    bodies = (shown[at][1] for at in sorted(shown))
    batches = iter(lambda: ",".join(islice(bodies, _BODIES_PER_BATCH)), "")
    return {
        "run": verdict.run.id,
        "rows": [shown[at][0] for at in sorted(shown)],
        "batches": [f"[{batch}]" for batch in batches],
        "batchSize": _BODIES_PER_BATCH,
        "total": len(every),
        "outcomes": Counter(row.outcome for row in every),
    }


def whole_case(verdict: Verdict, suite: str, case_id: str) -> list[Json]:
    """One case's rows, of every system and replicate, with nothing shortened."""
    return [
        row_data(row, Shortener())
        for judged, analysis in zip(verdict.run.suites, verdict.analyses, strict=True)
        if judged.name == suite and case_id in analysis.table.row_of
        for row in _suite_rows(verdict, judged, analysis, [case_id])
    ]


def rows(verdict: Verdict) -> Iterator[CaseRow]:
    """In the data set's order, with each group together."""
    for judged, analysis in zip(verdict.run.suites, verdict.analyses, strict=True):
        case_ids = [case_id for unit in judged.units().values() for case_id in unit]
        yield from _suite_rows(verdict, judged, analysis, case_ids)


def case_sets(verdict: Verdict, analysis: SuiteAnalysis) -> list[CaseSet]:
    """The overview's counts and the list's filters both come from these, so they agree."""
    found = []
    for name, flips in analysis.flips.items():
        is_rate = analysis.metrics.by_name[name].is_pass_fail
        found.append(("broken" if is_rate else "lower", name, flips.broken))
        found.append(("fixed" if is_rate else "higher", name, flips.fixed))
    flaky = flaky_cases(analysis.table, analysis.views[-1].rows)
    found += [("flaky", name, ids) for name, ids in flaky.items()]
    owner = _owner_text(verdict, analysis)
    return [CaseSet(word, name, name + owner, ids) for word, name, ids in found if ids]


def mistakes(
    verdict: Verdict, analysis: SuiteAnalysis, confusion: Confusion
) -> dict[str, tuple[str, str]]:
    """A classifier's commonest mistakes, each under the label that marks its rows."""
    owner = confusion.name + _owner_text(verdict, analysis)
    return {
        f"{owner}: {_tag_text(wanted)} taken for {_tag_text(got)}": (wanted, got)
        for (wanted, got), _ in confusion.mistakes[:_MOST_MISTAKES]
    }


def _tag_text(label: str) -> str:
    """Long labels that begin alike must stay apart."""
    return label if len(label) <= 80 else f"{label[:70]}… {digest(label)[:8]}"


def broken_under(verdict: Verdict, decision: Decision) -> CaseSet | None:
    """A rule has its own list, since it counts edited cases and may compare with another system."""
    if not (decision.observation and decision.observation.broken):
        return None
    criterion = next((each.name for each in decision.estimate.metric.criteria), "")
    owner = _owner_text(verdict, verdict.analysis_of(decision.estimate))
    label = f"the rule {decision.rule.id}{owner}"
    return CaseSet("broken", criterion, label, decision.observation.broken)


def row_data(row: CaseRow, short: Shortener) -> Json:
    return _summary(row) | _body(row, short, traces=True)


def case_data(case: Case, result: Result | None, short: Shortener) -> Json:
    """All that a person may see without learning what an evaluator said."""
    answer = result and _answer_data(result._replace(judgments={}), short, traces=True)
    return _case_summary(case) | _case_body(case, short) | (answer or {})


def rating_version(rating: Rating) -> str:
    """The page sends this back, to show which rating the person saw."""
    return digest(rating.rating, rating.note, rating.by, rating.at)


def _suite_rows(
    verdict: Verdict, judged: SuiteRun, analysis: SuiteAnalysis, case_ids: list[str]
) -> Iterator[CaseRow]:
    wanted = set(case_ids)
    results = {(r.case_id, r.replicate): r for r in judged.results if r.case_id in wanted}
    marks = defaultdict(list)
    decisions = (each for each in verdict.decisions if each.estimate.suite_key == judged.key)
    by_rule = filter(None, (broken_under(verdict, each) for each in decisions))
    for each in (*case_sets(verdict, analysis), *by_rule):
        for case_id in wanted.intersection(each.ids):
            replicate = _telling_replicate(_results_of(analysis.table, case_id), each)
            marks[case_id, replicate].append((each.word, each.label))
    for confusion in analysis.confusions:
        for label, pair in mistakes(verdict, analysis, confusion).items():
            for place in confusion.answers[pair]:
                marks[place].append(("mistaken", label))
    for case_id in case_ids:
        case = judged.cases[analysis.table.row_of[case_id]]
        for replicate, rated in enumerate(_results_of(analysis.table, case_id)):
            key, outcome = (case_id, replicate), rated.outcome if rated else "not run"
            yield CaseRow(analysis, case, replicate, results.get(key), outcome, marks.get(key, []))


def _owner_text(verdict: Verdict, analysis: SuiteAnalysis) -> str:
    return f" in {analysis.suite.title}" if len(verdict.analyses) > 1 else ""


def _results_of(table: Table, case_id: str) -> list[Result | None]:
    """A case's replicates."""
    start = table.row_of[case_id] * table.suite.replicates
    return table.results[start : start + table.suite.replicates]


def _telling_replicate(results: list[Result | None], among: CaseSet) -> int:
    """A set counts cases, so one replicate stands for each: its best if it gained, or its worst."""
    judgments = (result and result.judgments.get(among.criterion) for result in results)
    values = {
        at: each.value
        for at, each in enumerate(judgments)
        if isinstance(each, Judgment) and each.value is not None
    }
    choose = max if among.word in ("fixed", "higher") else min
    return choose(values, key=values.__getitem__, default=0)


def _summary(row: CaseRow) -> Json:
    suite, ratings = row.analysis.suite, row.analysis.ratings
    names = row.result.judgments if row.result and ratings else ()
    about = {
        "suite": suite.name,
        "system": suite.system_name,
        "replicate": row.replicate,
        "outcome": row.outcome,
        "marks": row.marks or None,
        "rated": any((row.case.id, row.replicate, name) in ratings for name in names) or None,
    }
    return _case_summary(row.case) | _without_blanks(about)


def _case_summary(case: Case) -> Json:
    title = transcript.spoken_text(case.input)
    title = f"{title[:_TITLE_WIDTH]}…" if len(title) > _TITLE_WIDTH else title
    return _without_blanks({"id": case.id, "group": case.group_id, "title": title or case.id})


def _body(row: CaseRow, short: Shortener, traces: bool) -> Json:
    body: Json = _case_body(row.case, short) | {"judgments": []}
    if result := row.result:
        body |= _answer_data(result, short, traces)
        body["measures"] = [*transcript.list_measures(result.execution), result.origin]
        body["judgments"] = [_judgment_data(row, *each, short) for each in result.judgments.items()]
        if row.case.group_id is not None:
            body["turn"] = short.steps(transcript.turn_steps(row.case.input, result.execution))
        body["baseline"] = _baseline_data(row, result, short)
    return _without_blanks(body | {"cut": short.cut or None})


def _case_body(case: Case, short: Shortener) -> Json:
    history, rest = transcript.read_value(case.input) if short.rich else (None, case.input)
    return _without_blanks(
        {
            "input": short(rest),
            "history": _transcript_data(history, short),
            "expected": short(case.expected),
            "metadata": short(dict(case.metadata) or None),
        }
    )


def _answer_data(result: Result, short: Shortener, traces: bool | None) -> Json:
    """With `traces` None, the trace is left out whole."""
    output, spoken, trace = result.execution.output, None, None
    if short.rich:
        spoken, output = transcript.read_value(output, result.judgments)
        if traces is not None:
            trace = transcript.read_trace(result.execution.trace, result.judgments, prompts=traces)
    return _without_blanks(
        {
            "output": short(output),
            "error": short(result.execution.error),
            "transcript": _transcript_data(spoken, short),
            "trace": _transcript_data(trace, short),
        }
    )


def _baseline_data(row: CaseRow, result: Result, short: Shortener) -> Json | None:
    if not (table := row.analysis.baseline) or row.case.id not in table.row_of:
        return None
    theirs = _results_of(table, row.case.id)
    if not (before := theirs[min(row.replicate, len(theirs) - 1)]):
        return None
    old, new = before.execution, result.execution
    if (old.output, old.error) == (new.output, new.error):
        return {"outcome": before.outcome, "same": True}
    return {"outcome": before.outcome} | _answer_data(before, short, traces=None)


def _judgment_data(row: CaseRow, name: str, judgment: Judgment, short: Shortener) -> Json:
    criterion = row.analysis.suite.criterion(name)
    found: Json = {
        "name": name,
        "word": word_for(judgment),
        "why": short(judgment.explanation or None),
        "truth": bool(criterion and criterion.truth) or None,
    }
    if judgment.details is not None and not transcript.is_about_calls(judgment):
        if not (criterion and criterion.details_view == "tables"):
            found["details"] = short(judgment.details)
        elif short.rich:
            found["tables"] = judgment.details
    if given := row.analysis.ratings.get((row.case.id, row.replicate, name)):
        found["rating"] = {"word": given.rating, "by": given.by, "at": given.at, "note": given.note}
        found["rating"]["version"] = rating_version(given)
    return _without_blanks(found)


def _transcript_data(found: Transcript | None, short: Shortener) -> Json | None:
    return found and {"steps": short.steps(found.steps), "lacksPrompts": found.lacks_prompts}


def _is_rich(body: Json) -> bool:
    has_tables = any("tables" in judgment for judgment in body["judgments"])
    return has_tables or not body.keys().isdisjoint(("history", "transcript", "trace"))


def _without_blanks(data: Json) -> Json:
    return {key: value for key, value in data.items() if value is not None}


def _urgency(row: CaseRow) -> int:
    words = {row.outcome, *(word for word, _ in row.marks)}
    return next(rank for rank, word in enumerate(_URGENCY) if word in words)
