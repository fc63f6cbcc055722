"""Calling the functions of `{type: callable}` metrics, whose values the run then stores."""

import math
from collections import defaultdict
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, SupportsFloat

from pytest_oloproof.config.importing import imported, importing_from
from pytest_oloproof.deciding import verdict_of
from pytest_oloproof.gate.metrics.function import FunctionMetric, Pair
from pytest_oloproof.model.run import Run, SuiteRun
from pytest_oloproof.model.values import excerpt
from pytest_oloproof.plugin.settings import Settings
from pytest_oloproof.report.data import json_report


def with_function_values(run: Run, settings: Settings) -> Run:
    """A trial verdict shows which sets of outputs are read: the suite, slices, the baseline's."""
    if not any(each["type"] == "callable" for suite in run.suites for each in suite.metrics):
        return run
    project = settings.project
    trial = verdict_of(project, run, settings.policy, settings.baseline, settings.registry)
    json_report(trial)
    # A suite's systems share their values, since each may be compared with any other.
    values: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    notes: dict[str, str] = {}
    for analysis in trial.analyses:
        suite, families = analysis.suite, analysis.metrics.families
        folder = (project.folder / suite.source).parent
        for metric in (each for each in families if isinstance(each, FunctionMetric)):
            known = values[suite.name, metric.id]
            for key, pairs in metric.wanted.items():
                try:
                    known[key] = known[key] if key in known else _call(metric, folder, pairs)
                except (Exception, SystemExit) as error:  # the calls were paid, so the run is kept
                    where = f"`{metric.id}` has no value on a set of {len(pairs):,} outputs"
                    notes.setdefault(metric.id, f"{where}: {type(error).__name__}: {error}")

    def with_values(suite: SuiteRun) -> SuiteRun:
        metrics = (
            {**each, "stored_values": own} if (own := values[suite.name, each["id"]]) else each
            for each in suite.metrics
        )
        return replace(suite, metrics=tuple(metrics))

    said = map(settings.secrets.hidden, notes.values())
    return replace(run, suites=tuple(map(with_values, run.suites)), notes=(*run.notes, *said))


def _call(metric: FunctionMetric, folder: Path, pairs: list[Pair]) -> float:
    target = metric.callable
    function: Any = imported(target, folder)[0]
    outputs, expected = map(list, zip(*deepcopy(pairs), strict=True))
    with importing_from(folder):
        value = function(outputs, expected)
    if not isinstance(value, SupportsFloat) or not math.isfinite(value):
        raise ValueError(f"`{target}` returned {excerpt(value)}, which is not a finite number")
    return float(value)
