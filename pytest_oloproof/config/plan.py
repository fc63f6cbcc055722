"""The plan: every case that should come back, with the criteria that apply to it."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_oloproof.config.importing import imported
from pytest_oloproof.config.suite import Suite, locate_errors
from pytest_oloproof.errors import ConfigError, shown_path
from pytest_oloproof.files.document import Location
from pytest_oloproof.gate.metrics.declared import stored_form
from pytest_oloproof.gate.metrics.function import FunctionMetric
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.run import SuiteKey, SuiteRun
from pytest_oloproof.model.values import digest, plain


def plan_suites(suites: Iterable[Suite], folder: Path) -> dict[SuiteKey, SuiteRun]:
    """Tests that give one name pool their cases, apart for each system."""
    by_name: dict[str, list[Suite]] = defaultdict(list)
    for suite in suites:
        by_name[suite.name].append(suite)
    pools: dict[SuiteKey, list[Suite]] = defaultdict(list)
    for named in by_name.values():
        # In the order of their files, so that the plan does not depend on the path arguments.
        for suite in sorted(named, key=lambda each: each.source):
            _check_name(suite, named[0])
            pools[suite.key].append(suite)
    return {key: _pooled(pool, folder) for key, pool in pools.items()}


def _pooled(pool: Sequence[Suite], folder: Path) -> SuiteRun:
    first = pool[0]
    cases: dict[str, Case] = {}
    for suite in pool:
        _check_fits(suite, first, cases)
        cases |= {case.id: case if suite.dataset else plain_case(case) for case in suite.cases}
    systems = dict.fromkeys(suite.system.title for suite in pool if suite.system)
    source, *other_sources = dict.fromkeys(
        Path(os.path.relpath(suite.source, folder)).as_posix() for suite in pool
    )
    users = [suite.user.fingerprint(_callable_of(suite)) for suite in pool if suite.user]
    plan = SuiteRun(
        name=first.name,
        source=source,
        other_sources=tuple(other_sources),
        system_name=first.system_name,
        simulated_user=digest(users) if users else None,
        cases=tuple(cases.values()),
        criteria=_criteria(pool),
        replicates=first.options.replicates,
        repeats="merged" if any(suite.repeats == "merged" for suite in pool) else "independent",
        slices=tuple(dict.fromkeys(key for suite in pool for key in suite.options.slices)),
        datasets=tuple(s.dataset.model_dump(exclude_unset=True) for s in pool if s.dataset),
        system=", ".join(systems) or None,
        retention_days=min(suite.options.retention_days for suite in pool),
    )
    metrics: dict[str, dict[str, Any]] = {}
    for suite in pool:
        for each in _metrics(suite, plan):
            if metrics.setdefault(each["id"], each) != each:
                problem = f"two different metrics are named `{each['id']}` in `{suite.name}`"
                raise suite.declaration.error(("metrics",), problem)
    return replace(plan, metrics=tuple(metrics.values()))


def _metrics(suite: Suite, plan: SuiteRun) -> Iterator[dict[str, Any]]:
    """The declared metrics in their stored form, each checked against the plan."""
    taken = {criterion.name for criterion in plan.criteria}
    entries: dict[Location, dict[str, Any]] = {
        ("metrics", position): dict(entry) for position, entry in enumerate(suite.options.metrics)
    }
    if (predictive := suite.options.predictive) is not None:
        entries["predictive",] = {"id": "predictive", **predictive, "type": "predictive"}
    for at, options in entries.items():
        with locate_errors(suite.declaration, *at):
            cls = suite.registry.metrics.require(str(options.pop("type", "")))
            family = suite.declaration.validate(cls, at, options)
            if isinstance(family, FunctionMetric):  # so that a wrong name is told before any call
                imported(family.callable, suite.source.parent)
            names = {family.id, *(metric.name for metric in family.metrics(plan))}
            if twice := names & taken:
                raise ConfigError(f"`{min(twice)}` is already a metric", key="id")
        taken |= names
        yield stored_form(family, suite.registry)


def _check_name(suite: Suite, first: Suite) -> None:
    if suite.source != first.source and not (suite.may_span_files and first.may_span_files):
        problem = (
            f"`{suite.name}` is also a suite in {shown_path(first.source)}. Rename one of them "
            "or, if both are tests, give both the same `suite=` to pool them"
        )
        key = "project" if "project" in suite.declaration.data else "suite"
        raise suite.declaration.error((key,), problem)
    if (suite.system_name is None) != (first.system_name is None):
        problem = f"some tests of `{suite.name}` are run for each system, and some are not"
        raise suite.declaration.error(("systems",), problem)


def _check_fits(suite: Suite, first: Suite, cases: dict[str, Case]) -> None:
    if suite.options.replicates != first.options.replicates:
        raise suite.declaration.error(("replicates",), f"differs within the suite `{suite.name}`")
    if twice := next((case.id for case in suite.cases if case.id in cases), None):
        problem = (
            f"another test of the suite `{suite.name}` also has the case `{twice}`; "
            "give it another name or id, or request all of its evaluators in one test"
        )
        raise suite.declaration.error(("suite",), problem)


def _criteria(pool: Sequence[Suite]) -> tuple[Criterion, ...]:
    criteria = []
    for name in dict.fromkeys(name for suite in pool for name in suite.evaluators):
        judged = [suite for suite in pool if name in suite.evaluators]
        evaluators = [suite.evaluators[name] for suite in judged]
        criterion = evaluators[0].as_criterion(_callable_of(judged[0]))
        definitions = [each.definition() for each in evaluators]
        if all(each.is_test_body for each in evaluators):
            sources = sorted({each["source"] for each in definitions if "source" in each})
            definition, helpers = {**criterion.definition, "source": sources}, dict[str, str]()
            for suite, body in zip(judged, evaluators, strict=True):
                helpers |= body.helpers(_callable_of(suite))
            criterion = replace(criterion, definition=definition, helpers=helpers)
        elif any(each != criterion.definition for each in definitions):
            problem = f"two different evaluators are named `{name}` in `{judged[0].name}`"
            raise judged[-1].declaration.error(("suite",), problem)
        some = tuple(case.id for suite in judged for case in suite.cases)
        case_ids = some if len(judged) < len(pool) else None
        criteria.append(replace(criterion, case_ids=case_ids))
    return tuple(criteria)


def _callable_of(suite: Suite) -> object:
    return suite.system and suite.system.call


def plain_case(case: Case) -> Case:
    """Inline cases may hold any Python object."""
    return Case(
        id=case.id,
        group_id=case.group_id,
        input=plain(case.input),
        expected=plain(case.expected),
        metadata=plain(case.metadata),
    )
