"""Which items run, in what order, and what the plan expects of them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

import pytest

from pytest_oloproof.model.run import SuiteRun
from pytest_oloproof.plugin.fixtures import TRIAL
from pytest_oloproof.plugin.settings import ANY_SUITE, Settings
from pytest_oloproof.running.trial import Trial


def select(items: list[pytest.Item], plans: Mapping[str, SuiteRun], settings: Settings) -> None:
    """Deselect the cases that `--oloproof-rerun`, `-cases` and `-shard` leave out."""
    if settings.chosen is None and not settings.option.oloproof_shard:
        return
    chosen = {name: _chosen(plan, settings) for name, plan in plans.items()}
    kept: list[pytest.Item] = []
    dropped: list[pytest.Item] = []
    for item in items:
        trial = item.stash.get(TRIAL, None)
        wanted = trial is None or trial.case.id in chosen[trial.runner.suite.name]
        (kept if wanted else dropped).append(item)
    items[:] = kept
    settings.config.hook.pytest_deselected(items=dropped)


def with_selection(plans: Mapping[str, SuiteRun], items: list[pytest.Item]) -> dict[str, SuiteRun]:
    selected: dict[str, set[tuple[str, int]]] = defaultdict(set)
    for trial in filter(None, (item.stash.get(TRIAL, None) for item in items)):
        selected[trial.runner.suite.name].add((trial.case.id, trial.replicate))
    return {
        name: replace(
            plan,
            unselected=tuple(
                case.id
                for case in plan.cases
                if any((case.id, each) not in selected[name] for each in range(plan.replicates))
            ),
        )
        for name, plan in plans.items()
    }


def arrange(items: list[pytest.Item], plans: Mapping[str, SuiteRun]) -> None:
    """Bring each suite's items together: a group's cases adjacent, or in early stopping's order.

    Tests that only have a marker keep the order that they had. Suite files come first, before
    any other test can leave a mock in place.
    """
    calling = {
        trial.runner.suite.name
        for item in items
        if (trial := item.stash.get(TRIAL, None)) and trial.runner.suite.system
    }
    ranks = {
        name: _ranks(plan)
        for name, plan in plans.items()
        if plan.looks or name in calling or any(case.group_id for case in plan.cases)
    }
    starts: dict[str, int] = {}

    def place(position: int, trial: Trial | None) -> tuple[int, ...]:
        if trial is None or (name := trial.runner.suite.name) not in ranks:
            return 1, position
        inline = trial.runner.suite.source.suffix == ".py"
        return (
            inline,
            starts.setdefault(name, position),
            ranks[name][trial.case.id],
            trial.replicate,
        )

    places = {item: place(at, item.stash.get(TRIAL, None)) for at, item in enumerate(items)}
    items.sort(key=places.__getitem__)


def _chosen(plan: SuiteRun, settings: Settings) -> set[str]:
    index, count = settings.option.oloproof_shard or (1, 1)
    units = sorted(plan.units().items())[index - 1 :: count]
    ids = {case_id for _, unit in units for case_id in unit}
    if (chosen := settings.chosen) is None:
        return ids
    return ids.intersection(chosen.get(plan.name, chosen.get(ANY_SUITE, ())))


def _ranks(plan: SuiteRun) -> dict[str, int]:
    order = plan.order or chain.from_iterable(plan.units().values())
    return {case_id: rank for rank, case_id in enumerate(order)}
