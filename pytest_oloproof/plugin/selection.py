"""Which items run, and in what order."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

import pytest

from pytest_oloproof.model.run import SuiteKey, SuiteRun
from pytest_oloproof.plugin.fixtures import CASE_RUN
from pytest_oloproof.plugin.settings import ANY_SUITE, Settings
from pytest_oloproof.running.runner import CaseRun


def select_items(
    items: list[pytest.Item], suites: Mapping[SuiteKey, SuiteRun], settings: Settings
) -> None:
    """Deselect the cases that `--oloproof-rerun`, `-cases` and `-shard` leave out."""
    if settings.chosen is None and not settings.option.oloproof_shard:
        return
    chosen = {key: _chosen_ids(suite, settings) for key, suite in suites.items()}
    kept: list[pytest.Item] = []
    dropped: list[pytest.Item] = []
    for item in items:
        run = item.stash.get(CASE_RUN, None)
        wanted = run is None or run.case.id in chosen[run.runner.suite.key]
        (kept if wanted else dropped).append(item)
    items[:] = kept
    settings.config.hook.pytest_deselected(items=dropped)


def _chosen_ids(suite: SuiteRun, settings: Settings) -> set[str]:
    index, count = settings.option.oloproof_shard or (1, 1)
    units = sorted(suite.units().items())[index - 1 :: count]
    ids = {case_id for _, unit in units for case_id in unit}
    if (chosen := settings.chosen) is None:
        return ids
    return ids.intersection(chosen.get(suite.name, chosen.get(ANY_SUITE, ())))


def with_unselected(
    suites: Mapping[SuiteKey, SuiteRun], items: list[pytest.Item]
) -> dict[SuiteKey, SuiteRun]:
    selected: dict[SuiteKey, set[tuple[str, int]]] = defaultdict(set)
    for run in filter(None, (item.stash.get(CASE_RUN, None) for item in items)):
        selected[run.runner.suite.key].add((run.case.id, run.replicate))
    return {
        key: replace(
            suite,
            unselected=tuple(
                case.id
                for case in suite.cases
                if any((case.id, each) not in selected[key] for each in range(suite.replicates))
            ),
        )
        for key, suite in suites.items()
    }


def order_items(
    items: list[pytest.Item], suites: Mapping[SuiteKey, SuiteRun], calling: set[SuiteKey]
) -> None:
    """Bring each suite's items together, a system at a time and a group's turns in order.

    Under early stopping, every system reaches one look before any goes on to the next. Tests that
    only have a marker keep the order that they had. Suite files come first, before any other test
    can leave a mock in place.
    """
    ranks = {
        key: _ranks(suite)
        for key, suite in suites.items()
        if suite.looks
        or key in calling
        or suite.system_name
        or any(c.group_id for c in suite.cases)
    }
    systems = {key: at for at, key in enumerate(suites)}
    starts: dict[str, int] = {}

    def place(position: int, run: CaseRun | None) -> tuple[int, ...]:
        if run is None or (suite := run.runner.suite).key not in ranks:
            return 1, position
        look, unit, turn = ranks[suite.key][run.case.id]
        inline, start = suite.source.suffix == ".py", starts.setdefault(suite.name, position)
        return inline, start, look, systems[suite.key], unit, run.replicate, turn

    places = {item: place(at, item.stash.get(CASE_RUN, None)) for at, item in enumerate(items)}
    items.sort(key=places.__getitem__)


def _ranks(suite: SuiteRun) -> dict[str, tuple[int, int, int]]:
    """Each case's look, the place of its group, and its own place in the file."""
    order = suite.order or chain.from_iterable(suite.units().values())
    cases = {case.id: (row, case.unit) for row, case in enumerate(suite.cases)}
    ends, starts, ranks = [look.cases for look in suite.looks], dict[object, int](), {}
    for rank, case_id in enumerate(order):
        row, unit = cases[case_id]
        ranks[case_id] = bisect_right(ends, rank), starts.setdefault(unit, rank), row
    return ranks
