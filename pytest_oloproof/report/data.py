"""The verdict as JSON data, unrounded."""

from dataclasses import asdict
from typing import Any

from pytest_oloproof.gate.agreement import Agreement
from pytest_oloproof.gate.analysis import SuiteAnalysis
from pytest_oloproof.gate.estimate import Estimate
from pytest_oloproof.gate.metrics.base import Confusion
from pytest_oloproof.gate.metrics.rates import flaky_cases
from pytest_oloproof.gate.ranking import Standing
from pytest_oloproof.gate.rules import Decision
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.model.values import plain
from pytest_oloproof.report import numbers
from pytest_oloproof.report.advice import advice, position_biases, problems, remarks
from pytest_oloproof.report.reasons import explain
from pytest_oloproof.report.usage import cache_counts

FORMAT = 1


def json_report(verdict: Verdict) -> dict[str, Any]:
    run = verdict.run
    gate = {"action": verdict.action, "exit_code": verdict.exit_code}
    return {
        "format": FORMAT,
        "run_id": run.id,
        "baseline_id": verdict.baseline and verdict.baseline.id,
        "complete": verdict.complete,
        "gate": gate if verdict.policy.rules else None,
        "decisions": [_decision(each, verdict) for each in verdict.decisions],
        "metrics": [found for each in verdict.analyses for found in _metrics(each)],
        "differences": [_estimate(each) for each in verdict.differences],
        "slices": [_estimate(each) for each in verdict.slices],
        "ranking": [_standing(each) for ranking in verdict.rankings for each in ranking.standings],
        "pairings": [asdict(each) | {"paired": len(each.paired)} for each in verdict.pairings],
        "flips": [
            _owner(analysis) | flips._asdict()
            for analysis in verdict.analyses
            for flips in analysis.flips.values()
        ],
        "flaky": [
            _owner(each) | {"criterion": criterion, "cases": ids}
            for each in verdict.analyses
            for criterion, ids in flaky_cases(each.table, each.views[-1].rows).items()
        ],
        "confusions": [
            _owner(analysis) | _confusion(confusion)
            for analysis in verdict.analyses
            for confusion in analysis.confusions
        ],
        "tables": [
            _owner(analysis) | plain(table._asdict())
            for analysis in verdict.analyses
            for table in analysis.report_tables
        ],
        "judges": [agreement_data(each) for each in verdict.agreements],
        "early_stopping": [
            _owner(each) | {"ran": each.suite.stopped_after, "cases": len(each.suite.cases)}
            for each in verdict.analyses
            if each.suite.stopped_after is not None
        ],
        "cache": cache_counts(run),
        "spend": run.spend._asdict(),
        "problems": problems(verdict),
        "notes": list(remarks(verdict)),
    }


def agreement_data(judge: Agreement) -> dict[str, Any]:
    return asdict(judge) | {"rated": judge.rated, "agreed": judge.agreed}


def listing_summary(verdict: Verdict) -> dict[str, Any]:
    """What the history shows of a run without opening it."""
    headline = next(iter([each.estimate for each in verdict.decisions] or verdict.metrics), None)
    if headline and headline.baseline_values is not None:  # a trend needs the metric itself
        headline = verdict.analysis_of(headline).estimate(headline.metric, headline.scope)
    return {
        "action": verdict.action if verdict.policy.rules else None,
        "exit_code": verdict.exit_code,
        "complete": verdict.complete,
        "systems": list(dict.fromkeys(filter(None, (suite.system for suite in verdict.suites)))),
        "pending": sum(r.outcome == "pending" for suite in verdict.suites for r in suite.results),
        "headline": headline
        and _estimate(headline)
        | {"scale": headline.scale._asdict()}
        | {"text": numbers.pending_range(headline) or numbers.figure_and_bounds(headline)},
    }


def _owner(analysis: SuiteAnalysis) -> dict[str, Any]:
    return {"suite": analysis.suite.name, "system": analysis.suite.system_name}


def _metrics(analysis: SuiteAnalysis) -> list[dict[str, Any]]:
    biases = {
        name: {"position_bias": sum(leans) / len(leans)}
        for name, leans in position_biases(analysis.suite).items()
    }
    return [_estimate(each) | biases.get(each.metric.name, {}) for each in analysis.estimates]


def _confusion(confusion: Confusion) -> dict[str, Any]:
    cells = [
        {"expected": expected, "predicted": predicted, "count": count}
        for (expected, predicted), count in confusion.counts.items()
    ]
    return {"name": confusion.name, "cells": cells}


def _decision(decision: Decision, verdict: Verdict) -> dict[str, Any]:
    found = decision.estimate
    return {
        "rule": decision.rule.id,
        "suite": found.suite,
        "system": found.system,
        "against": decision.rule.against,
        "metric": decision.rule.metric,
        "state": decision.state,
        "reasons": list(decision.reasons),
        "blocking": decision.blocking,
        "requires": numbers.requirement(decision.rule, found),
        "evidence": _estimate(found),
        "broken": decision.observation.broken if decision.observation else [],
        "explanation": explain(decision),
        "advice": advice(decision, verdict) or None,
    }


def _standing(standing: Standing) -> dict[str, Any]:
    found = standing.estimate
    return {
        "suite": found.suite,
        "metric": found.metric.name,
        "system": found.system,
        "estimate": found.interval.estimate,
        "could_be_best": standing.could_be_best,
        "difference": standing.difference and _estimate(standing.difference),
        "cost_usd": standing.cost_usd,
        "latency_ms": standing.latency_ms,
    }


def _estimate(found: Estimate) -> dict[str, Any]:
    interval = found.interval
    return {
        "suite": found.suite,
        "system": found.system,
        "name": found.metric.name,
        "kind": found.metric.kind,
        "scope": found.scope,
        "estimate": interval.estimate,
        "lower": interval.lower,
        "upper": interval.upper,
        "confidence": found.confidence,
        **found.counts._asdict(),
        "passed": found.passed,
        "clusters": interval.clusters,
        "method": interval.method,
        "approximate": interval.approximate,
        "correction": found.correction and found.correction._asdict(),
    }
