"""Everything that is settled between collection and the first call."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

import pytest

from pytest_oloproof.config.plan import plan_suites
from pytest_oloproof.deciding import align_baseline
from pytest_oloproof.errors import listing
from pytest_oloproof.gate.binding import BoundRule, UnknownSuiteError, bind
from pytest_oloproof.gate.pairing import counterpart, pair
from pytest_oloproof.gate.policy import slice_of
from pytest_oloproof.gate.rules import Decision
from pytest_oloproof.gate.verdict import decide
from pytest_oloproof.model.rating import Rating
from pytest_oloproof.model.run import Run, SuiteRun
from pytest_oloproof.model.values import digest
from pytest_oloproof.plugin.call_fixtures import CallFixtures
from pytest_oloproof.plugin.fixtures import CASE_RUN
from pytest_oloproof.plugin.settings import ANY_SUITE, Settings
from pytest_oloproof.running.caching import Freshness, SystemCaching
from pytest_oloproof.running.runner import CaseRun, SuiteRunner
from pytest_oloproof.running.session import CallSession
from pytest_oloproof.running.stopping import EarlyStop, with_looks


@dataclass(frozen=True, slots=True)
class SessionPlan:
    """The suites as they are to run, and what the policy has to say about them."""

    suites: Mapping[str, SuiteRun] = field(default_factory=dict)  # with no results yet
    fixtures: Mapping[SuiteRunner, CallFixtures] = field(default_factory=dict)
    ratings: Mapping[str, Rating] = field(default_factory=dict)
    # For each suite that a rule names: the cases on which a rule answers for each test body.
    gated: Mapping[str, Mapping[str, set[str]]] = field(default_factory=dict)
    early_stop: EarlyStop | None = None

    def is_gated(self, run: CaseRun) -> bool:
        return run.runner.suite.name in self.gated

    def answers_for_body(self, run: CaseRun) -> bool:
        """Whether a rule decides on this case's body, so that a failed assert need not."""
        by_criterion = self.gated.get(run.runner.suite.name, {})
        return run.case.id in by_criterion.get(run.runner.body_criterion or "", ())


def plan_session(
    items: list[pytest.Item],
    fixtures: Mapping[SuiteRunner, CallFixtures],
    settings: Settings,
    calls: CallSession,
) -> SessionPlan:
    """Checks the policy against the suites, then selects and orders the items in place."""
    policy, project = settings.policy, settings.project
    suites = plan_suites((runner.suite for runner in fixtures), project.folder)
    whole = list(suites.values())
    rules = _bind_rules(settings, whole)
    baseline = settings.baseline and align_baseline(
        settings.baseline, whole, policy, project.folder, settings.registry
    )
    ratings = project.ratings([*whole, *(baseline.suites if baseline else ())])
    gated = _gated_cases(rules, whole, baseline)
    _select(items, suites, settings)
    items_of: dict[SuiteRunner, list[pytest.Item]] = defaultdict(list)
    for item in items:
        if run := item.stash.get(CASE_RUN, None):
            items_of[run.runner].append(item)
    suites = _with_unselected(suites, items)
    for runner, applying in fixtures.items():
        freshness = _freshness(settings, suites[runner.suite.name])
        caching = SystemCaching(runner.suite, calls, applying.modules, freshness)
        ahead = _may_call_ahead(runner, applying, items_of[runner], calls)
        runner.prepare(calls, caching, calls_ahead=ahead)
        _check_remote_workers(runner, calls)
    early_stop = None
    if settings.stops_early:
        for name in (name for name in gated if not suites[name].unselected):
            # The order changes with the system, so nobody can tune to the cases that come first.
            systems = [r.caching.fingerprint.parts for r in fixtures if r.suite.name == name]
            suites[name] = with_looks(suites[name], digest(policy.early_stopping_seed, systems))

        def decisions(so_far: list[SuiteRun]) -> list[Decision]:
            run = Run("", "", "", None, "finished", tuple(so_far))
            return decide(run, policy, baseline, ratings, settings.registry).decisions

        early_stop = EarlyStop(suites, decisions)
    _arrange(items, suites, {runner.suite.name for runner in items_of if runner.suite.system})
    return SessionPlan(suites, fixtures, ratings, gated, early_stop)


def _bind_rules(settings: Settings, suites: list[SuiteRun]) -> list[BoundRule]:
    option = settings.option
    try:
        return bind(settings.policy, suites, settings.registry)
    except UnknownSuiteError as error:
        paths = option.file_or_dir or option.ignore or option.ignore_glob
        if paths or getattr(option, "lf", False):
            error.problem += " (the path arguments may have hidden its suite)"
        raise


def _gated_cases(
    rules: list[BoundRule], suites: list[SuiteRun], baseline: Run | None
) -> dict[str, dict[str, set[str]]]:
    gated: dict[str, dict[str, set[str]]] = {}
    for rule, suite, metric in rules:
        by_criterion = gated.setdefault(suite.name, defaultdict(set))
        key, value = slice_of(rule.scope or "")
        for body in (each for each in metric.criteria if each.is_test_body):
            ids = {case.id for case in suite.cases if not key or case.slice_value(key) == value}
            if rule.compares and (theirs := counterpart(suite, suites, baseline)):
                ids &= set(pair(suite, theirs).paired)
            by_criterion[body.name] |= ids
    return gated


def _select(items: list[pytest.Item], suites: Mapping[str, SuiteRun], settings: Settings) -> None:
    """Deselect the cases that `--oloproof-rerun`, `-cases` and `-shard` leave out."""
    if settings.chosen is None and not settings.option.oloproof_shard:
        return
    chosen = {name: _chosen_ids(suite, settings) for name, suite in suites.items()}
    kept: list[pytest.Item] = []
    dropped: list[pytest.Item] = []
    for item in items:
        run = item.stash.get(CASE_RUN, None)
        wanted = run is None or run.case.id in chosen[run.runner.suite.name]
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


def _with_unselected(
    suites: Mapping[str, SuiteRun], items: list[pytest.Item]
) -> dict[str, SuiteRun]:
    selected: dict[str, set[tuple[str, int]]] = defaultdict(set)
    for run in filter(None, (item.stash.get(CASE_RUN, None) for item in items)):
        selected[run.runner.suite.name].add((run.case.id, run.replicate))
    return {
        name: replace(
            suite,
            unselected=tuple(
                case.id
                for case in suite.cases
                if any((case.id, each) not in selected[name] for each in range(suite.replicates))
            ),
        )
        for name, suite in suites.items()
    }


def _freshness(settings: Settings, suite: SuiteRun) -> Freshness:
    if settings.option.oloproof_rerun or (settings.option.oloproof_refresh and suite.unselected):
        return "resend"
    return "refresh" if settings.option.oloproof_refresh else "replay"


def _may_call_ahead(
    runner: SuiteRunner, fixtures: CallFixtures, items: list[pytest.Item], calls: CallSession
) -> bool:
    """Otherwise each call is made inside its item, on pytest's own thread."""
    suite, system = runner.suite, runner.suite.system
    makes_calls = system is None or system.call is not None
    if not items or (makes_calls and runner.concurrency.system == 1):
        return False
    if system is None and not suite.options.concurrency:
        return False
    if system is None:
        in_the_way = fixtures.of_each_body(items)
    elif runner.concurrency_is_set:
        in_the_way = fixtures.never_outrun(items)
    else:
        in_the_way = fixtures.of_each_call(items)
    if in_the_way and (makes_calls or runner.judges):
        may_override = system and not fixtures.never_outrun(items)
        calls.notes.append(
            f"{suite.name} runs one case at a time, because {listing(in_the_way)} applies to each."
            + (" Set `concurrency` if its calls can do without." if may_override else "")
        )
    return not in_the_way


def _check_remote_workers(runner: SuiteRunner, calls: CallSession) -> None:
    limits, quota = runner.concurrency, calls.quota
    used = [limits.system] * bool(runner.suite.system) + [limits.judge] * bool(runner.judges)
    if not quota.same_disk and (fewest := min(used, default=quota.workers)) < quota.workers:
        problem = f"{quota.workers} remote workers cannot keep to {fewest} calls at once; raise it"
        raise runner.suite.declaration.error(("concurrency",), problem)


def _arrange(items: list[pytest.Item], suites: Mapping[str, SuiteRun], calling: set[str]) -> None:
    """Bring each suite's items together: a group's cases adjacent, or in early stopping's order.

    Tests that only have a marker keep the order that they had. Suite files come first, before
    any other test can leave a mock in place.
    """
    ranks = {
        name: _ranks(suite)
        for name, suite in suites.items()
        if suite.looks or name in calling or any(case.group_id for case in suite.cases)
    }
    starts: dict[str, int] = {}

    def place(position: int, run: CaseRun | None) -> tuple[int, ...]:
        if run is None or (name := run.runner.suite.name) not in ranks:
            return 1, position
        inline = run.runner.suite.source.suffix == ".py"
        return inline, starts.setdefault(name, position), ranks[name][run.case.id], run.replicate

    places = {item: place(at, item.stash.get(CASE_RUN, None)) for at, item in enumerate(items)}
    items.sort(key=places.__getitem__)


def _ranks(suite: SuiteRun) -> dict[str, int]:
    order = suite.order or chain.from_iterable(suite.units().values())
    return {case_id: rank for rank, case_id in enumerate(order)}
