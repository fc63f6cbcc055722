"""What changed since the baseline, case by case."""

from collections.abc import Iterator
from typing import NamedTuple

from pytest_oloproof.gate.analysis import SuiteAnalysis
from pytest_oloproof.gate.table import Table
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.run import Result
from pytest_oloproof.model.values import digest


class BrokenCase(NamedTuple):
    """A case that does worse than before, with the replicate of each side that shows it."""

    analysis: SuiteAnalysis
    case: Case
    criteria: list[str]
    rival: str | None  # the system that `before` is from, where that is not the baseline
    before: Result | None
    now: Result | None


def find_broken_cases(verdict: Verdict) -> list[BrokenCase]:
    """Those behind a blocking rule come first."""
    found: dict[tuple[object, ...], BrokenCase] = {}
    for analysis, rival, criterion, ids in _list_losses(verdict):
        for name in ids:
            if (key := (analysis.suite.key, rival, name)) not in found:
                assert analysis.baseline is not None
                case = analysis.suite.cases[analysis.table.row_of[name]]
                before = _pick_replicate(analysis.baseline, name, criterion, best=True)
                now = _pick_replicate(analysis.table, name, criterion, best=False)
                found[key] = BrokenCase(analysis, case, [], rival, before, now)
            if criterion not in found[key].criteria:
                found[key].criteria.append(criterion)
    return list(found.values())


def flip_words(analysis: SuiteAnalysis, criterion: str) -> tuple[str, str]:
    """For the cases whose value rose and fell. One replicate in five does not break a case."""
    tables = filter(None, [analysis.table, analysis.baseline])
    is_plain = analysis.metrics.by_name[criterion].is_pass_fail
    is_plain &= all(table.suite.replicates == 1 for table in tables)
    return ("fixed", "broken") if is_plain else ("higher", "lower")


def has_same_outputs(analysis: SuiteAnalysis) -> bool:
    """Whether every call gave the very output that it gave in the baseline."""
    theirs, pairing = analysis.baseline, analysis.pairing
    if not theirs or not pairing or len(pairing.paired) < len(analysis.suite.cases):
        return False
    before = {(each.case_id, each.replicate): each.execution for each in theirs.suite.results}

    def is_same(result: Result) -> bool:
        old, output = before.get((result.case_id, result.replicate)), result.execution.output
        return old is not None and output is not None and digest(output) == digest(old.output)

    return all(result is not None and is_same(result) for result in analysis.table.results)


def _list_losses(verdict: Verdict) -> Iterator[tuple[SuiteAnalysis, str | None, str, list[str]]]:
    for decision in sorted(verdict.decisions, key=lambda each: not each.blocking):
        rule, metric = decision.rule, decision.estimate.metric
        if rule.against and decision.state == "PASS":
            continue
        analysis = verdict.analysis_behind(decision)
        if decision.observation and decision.observation.broken and not metric.by_group:
            is_one = len(metric.criteria) == 1
            name = metric.criteria[0].name if is_one else metric.name
            yield analysis, rule.against, name, decision.observation.broken
        elif decision.blocking:
            for flips in filter(None, (analysis.flips.get(c.name) for c in metric.criteria)):
                worse = flips.fixed if rule.wants_less else flips.broken
                yield analysis, rule.against, flips.criterion, worse
    for analysis in verdict.analyses:
        for name, flips in analysis.flips.items():
            if flip_words(analysis, name)[1] == "broken":
                yield analysis, None, name, flips.broken


def _pick_replicate(table: Table, case_id: str, criterion: str, *, best: bool) -> Result | None:
    def merit(result: Result) -> float:
        judgment = result.judgments.get(criterion)
        value = None if judgment is None else judgment.value
        return result.outcome == "passed" if value is None else value

    replicates = table.suite.replicates
    start = table.row_of[case_id] * replicates
    results = filter(None, table.results[start : start + replicates])
    return (max if best else min)(results, key=merit, default=None)
