"""Calling the functions of `{type: callable}` metrics, whose values the run then stores."""

import math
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
    suites, notes = [], dict[str, str]()
    for suite, analysis in zip(run.suites, trial.analyses, strict=True):
        folder = (project.folder / suite.source).parent
        for metric in analysis.metrics.families:
            if isinstance(metric, FunctionMetric):
                suite = _storing(suite, metric.id, _values(metric, folder, notes))
        suites.append(suite)
    said = map(settings.secrets.hidden, notes.values())
    return replace(run, suites=tuple(suites), notes=(*run.notes, *said))


def _values(metric: FunctionMetric, folder: Path, notes: dict[str, str]) -> dict[str, float]:
    """A function that fails costs the run its value there, and never the calls that were paid."""
    values = {}
    for key, pairs in metric.wanted.items():
        try:
            values[key] = _call(metric.callable, folder, pairs)
        except (Exception, SystemExit) as error:
            where = f"`{metric.id}` has no value on a set of {len(pairs):,} outputs"
            notes.setdefault(metric.id, f"{where}: {type(error).__name__}: {error}")
    return values


def _call(target: str, folder: Path, pairs: list[Pair]) -> float:
    function: Any = imported(target, folder)[0]
    outputs, expected = map(list, zip(*deepcopy(pairs), strict=True))
    with importing_from(folder):
        value = function(outputs, expected)
    if not isinstance(value, SupportsFloat) or not math.isfinite(value):
        raise ValueError(f"`{target}` returned {excerpt(value)}, which is not a finite number")
    return float(value)


def _storing(suite: SuiteRun, name: str, values: dict[str, float]) -> SuiteRun:
    metrics = (
        {**each, "stored_values": values} if each["id"] == name else each for each in suite.metrics
    )
    return replace(suite, metrics=tuple(metrics))
