"""Everything that is settled between collection and the first call."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pytest

from pytest_oloproof.config.plan import plan_suites
from pytest_oloproof.deciding import align_baseline
from pytest_oloproof.errors import RunStopped, listing
from pytest_oloproof.gate.binding import BoundRule, UnknownSuiteError, bind
from pytest_oloproof.gate.pairing import counterpart, pair
from pytest_oloproof.gate.policy import slice_of
from pytest_oloproof.gate.verdict import Verdict, decide
from pytest_oloproof.model.rating import Rating
from pytest_oloproof.model.run import Run, SuiteKey, SuiteRun
from pytest_oloproof.model.values import digest, plain
from pytest_oloproof.plugin.bodies import may_fail
from pytest_oloproof.plugin.call_fixtures import CallFixtures
from pytest_oloproof.plugin.collect import Collection
from pytest_oloproof.plugin.compat import timeouts_of
from pytest_oloproof.plugin.fixtures import CASE_RUN
from pytest_oloproof.plugin.selection import order_items, select_items, with_unselected
from pytest_oloproof.plugin.settings import Settings
from pytest_oloproof.plugin.spanning import left_out_parts
from pytest_oloproof.running.caching import Freshness, SystemCaching
from pytest_oloproof.running.runner import CaseRun, SuiteRunner
from pytest_oloproof.running.session import CallSession
from pytest_oloproof.running.stopping import EarlyStopping, with_looks


@dataclass(frozen=True, slots=True)
class SessionPlan:
    """The suites as they are to run, and what the policy has to say about them."""

    suites: dict[SuiteKey, SuiteRun] = field(default_factory=dict)  # with no results yet
    fixtures: Mapping[SuiteRunner, CallFixtures] = field(default_factory=dict)
    ratings: Mapping[str, Rating] = field(default_factory=dict)
    # For each suite that a rule names: the cases on which a rule answers for each test body.
    gated: Mapping[SuiteKey, Mapping[str, set[str]]] = field(default_factory=dict)
    early_stop: EarlyStopping | None = None

    def is_gated(self, run: CaseRun) -> bool:
        return run.runner.suite.key in self.gated

    def answers_for_body(self, run: CaseRun) -> bool:
        """Whether a rule decides on this case's body, so that a failed assert need not."""
        by_criterion = self.gated.get(run.runner.suite.key, {})
        return run.case.id in by_criterion.get(run.runner.body_criterion or "", ())

    def note_observations(self, runner: SuiteRunner, *, wait: bool) -> None:
        """Take in what the runner has seen of its judges. `wait` is for their calibration."""
        suite = self.suites[runner.suite.key]
        try:
            criteria = tuple(runner.as_observed(each, wait=wait) for each in suite.criteria)
        except RunStopped as reason:
            runner.session.failure = runner.session.failure or str(reason)
            criteria = tuple(runner.as_observed(each, wait=False) for each in suite.criteria)
        self.suites[suite.key] = replace(suite, criteria=criteria)


def plan_session(
    items: list[pytest.Item],
    collection: Collection,
    settings: Settings,
    calls: CallSession,
) -> SessionPlan:
    """Checks the policy against the suites, then selects and orders the items in place."""
    policy, project, fixtures = settings.policy, settings.project, collection.fixtures
    suites = plan_suites((runner.suite for runner in fixtures), project.folder)
    whole = list(suites.values())
    rules = _bind_rules(settings, whole)
    baseline = settings.baseline and align_baseline(
        settings.baseline, whole, policy, project.folder, settings.registry
    )
    ratings = project.ratings([*whole, *(baseline.suites if baseline else ())])
    gated = _gated_cases(rules, whole, baseline)
    select_items(items, suites, settings)
    items_of: dict[SuiteRunner, list[pytest.Item]] = defaultdict(list)
    for item in items:
        if run := item.stash.get(CASE_RUN, None):
            items_of[run.runner].append(item)
    suites = with_unselected(suites, items)
    must_be_whole = settings.gating and policy.block_on_partial_run
    left_out: dict[str, str] = {}
    if must_be_whole or settings.option.oloproof_refresh:  # looking may read every test file
        spanning = [runner.suite for runner in fixtures if runner.suite.may_span_files]
        left_out = left_out_parts(spanning, collection.seen.modules, settings.config)
    if must_be_whole:
        calls.failure = next((left_out[name] for name, _ in gated if name in left_out), None)
    for runner, applying in fixtures.items():
        is_whole = not (suites[runner.suite.key].unselected or runner.suite.name in left_out)
        freshness = _freshness(settings, is_whole=is_whole)
        caching = SystemCaching(runner.suite, calls, applying.modules, freshness)
        ahead = _may_call_ahead(runner, applying, items_of[runner], calls)
        timeout_s = next(iter(timeouts_of(items_of[runner])), None) if ahead else None
        runner.prepare(
            calls, caching, calls_ahead=ahead, is_timed=applying.is_timed, item_timeout_s=timeout_s
        )
        _check_remote_workers(runner, calls)
        _show_baseline(runner, counterpart(suites[runner.suite.key], whole, settings.baseline))
    plan = SessionPlan(suites, fixtures, ratings, gated)
    if settings.stops_early:
        plan = _with_early_stopping(plan, _stoppable(plan, items, calls), settings, baseline)
    order_items(items, suites, {runner.suite.key for runner in items_of if runner.suite.system})
    return plan


def _stoppable(plan: SessionPlan, items: list[pytest.Item], calls: CallSession) -> set[str]:
    """The gated suites, less any with a test body that can fail the session on a single case."""
    names = {name for name, _ in plan.gated}
    for item in items:
        run = item.stash.get(CASE_RUN, None)
        if run is None or (name := run.runner.suite.name) not in names:
            continue
        if isinstance(item, pytest.Function) and not plan.answers_for_body(run) and may_fail(item):
            names.remove(name)
            calls.notes.append(
                f"{name} does not stop early, because the body of {item.originalname} must pass on "
                "every case. To let a rule decide on it, give it a `criterion`."
            )
    return names


def _with_early_stopping(
    plan: SessionPlan, names: set[str], settings: Settings, baseline: Run | None
) -> SessionPlan:
    policy, suites = settings.policy, plan.suites
    for name in names:
        systems = [suite for suite in suites.values() if suite.name == name]
        if not any(suite.unselected for suite in systems):
            # The order changes with the system, so nobody can tune to the cases that come first.
            parts = [r.caching.fingerprint.parts for r in plan.fixtures if r.suite.name == name]
            seed = digest(policy.early_stopping_seed, parts)
            suites |= {suite.key: with_looks(suite, seed) for suite in systems}

    def verdict(so_far: list[SuiteRun]) -> Verdict:
        for runner in plan.fixtures:
            plan.note_observations(runner, wait=True)
        observed = (replace(each, criteria=suites[each.key].criteria) for each in so_far)
        run = Run("", "", "", None, "finished", tuple(observed))
        return decide(run, policy, baseline, plan.ratings, settings.registry)

    return replace(plan, early_stop=EarlyStopping(suites, verdict))


def _show_baseline(runner: SuiteRunner, baseline: SuiteRun | None) -> None:
    for evaluator in runner.suite.evaluators.values():
        if evaluator.needs_baseline and baseline:
            suite = runner.suite
            ours = {case.id: digest(plain(case.input)) for case in suite.cases}
            same = {case.id for case in baseline.cases if ours.get(case.id) == digest(case.input)}
            outputs: dict[str, list[object]] = defaultdict(list)
            for result in baseline.results:
                if result.case_id in same and result.execution.error is None:
                    outputs[result.case_id].append(result.execution.output)
            evaluator.use_baseline(dict(outputs))


def _bind_rules(settings: Settings, suites: list[SuiteRun]) -> list[BoundRule]:
    try:
        return bind(settings.policy, suites, settings.registry)
    except UnknownSuiteError as error:
        if settings.is_narrowed:
            error.problem += " (the path arguments may have hidden its suite)"
        raise


def _gated_cases(
    rules: list[BoundRule], suites: list[SuiteRun], baseline: Run | None
) -> dict[SuiteKey, dict[str, set[str]]]:
    gated: dict[SuiteKey, dict[str, set[str]]] = {}
    for rule, subject, metric in rules:
        key, value = slice_of(rule.scope or "")
        # A suite's other systems are ranked on the same metric, so their misses are evidence too.
        for suite in (each for each in suites if each.name == subject.name):
            by_criterion = gated.setdefault(suite.key, defaultdict(set))
            for body in (each for each in metric.criteria if each.is_test_body):
                ids = {case.id for case in suite.cases if not key or case.slice_value(key) == value}
                if rule.needs_baseline and (theirs := counterpart(suite, suites, baseline)):
                    ids &= set(pair(suite, theirs).paired)
                by_criterion[body.name] |= ids
    return gated


def _freshness(settings: Settings, *, is_whole: bool) -> Freshness:
    if settings.option.oloproof_rerun or (settings.option.oloproof_refresh and not is_whole):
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
    if timeouts_differ := len(timeouts_of(items)) > 1:
        in_the_way = [*in_the_way, "a timeout of its own"]
    if in_the_way and (makes_calls or runner.judges):
        may_override = system and not (timeouts_differ or fixtures.never_outrun(items))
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
