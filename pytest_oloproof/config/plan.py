"""The plan: every case that should come back, with the criteria that apply to it."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_oloproof.config.suite import Suite, locate_errors
from pytest_oloproof.errors import ConfigError, shown_path
from pytest_oloproof.gate.metrics.declared import stored_form
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.run import SuiteRun
from pytest_oloproof.model.values import plain


def plan_suites(suites: Iterable[Suite], folder: Path) -> dict[str, SuiteRun]:
    """By name. Tests of one module that give the same name pool their cases."""
    pools: dict[str, list[Suite]] = defaultdict(list)
    for suite in suites:
        pools[suite.name].append(suite)
    return {name: _pooled(pool, folder) for name, pool in pools.items()}


def _pooled(pool: Sequence[Suite], folder: Path) -> SuiteRun:
    first = pool[0]
    cases: dict[str, Case] = {}
    for suite in pool:
        _check_fits(suite, first, cases)
        cases |= {case.id: case if suite.dataset else plain_case(case) for case in suite.cases}
    systems = dict.fromkeys(suite.system.title for suite in pool if suite.system)
    plan = SuiteRun(
        name=first.name,
        source=Path(os.path.relpath(first.source, folder)).as_posix(),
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
    for position, entry in enumerate(suite.options.metrics):
        at, options = ("metrics", position), dict(entry)
        with locate_errors(suite.declaration, *at):
            cls = suite.registry.metrics.require(str(options.pop("type", "")))
            family = suite.declaration.validate(cls, at, options)
            names = {family.id, *(metric.name for metric in family.metrics(plan))}
            if twice := names & taken:
                raise ConfigError(f"`{min(twice)}` is already a metric", key="id")
        taken |= names
        yield stored_form(family, suite.registry)


def _check_fits(suite: Suite, first: Suite, cases: dict[str, Case]) -> None:
    if suite.source != first.source:
        problem = (
            f"`{suite.name}` is also a suite in {shown_path(first.source)}, and a suite never "
            "spans files; rename one of them"
        )
        key = "project" if "project" in suite.declaration.data else "suite"
        raise suite.declaration.error((key,), problem)
    if suite.options.replicates != first.options.replicates:
        raise suite.declaration.error(("replicates",), f"differs within the suite `{suite.name}`")
    if twice := next((case.id for case in suite.cases if case.id in cases), None):
        problem = (
            f"another test of the suite `{suite.name}` also has the case `{twice}`; "
            "request all of its evaluators in one test"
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
