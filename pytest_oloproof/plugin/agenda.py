"""Everything that is settled between collection and the first call."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import pytest

from pytest_oloproof.config.plan import planned
from pytest_oloproof.deciding import comparable
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.evaluators.code import BodyEvaluator
from pytest_oloproof.gate.binding import BoundRule, bind
from pytest_oloproof.gate.pairing import counterpart, pair
from pytest_oloproof.gate.policy import slice_of
from pytest_oloproof.gate.rules import Decision
from pytest_oloproof.gate.verdict import decide
from pytest_oloproof.model.rating import Rating
from pytest_oloproof.model.run import Run, SuiteRun
from pytest_oloproof.model.values import digest
from pytest_oloproof.plugin import schedule
from pytest_oloproof.plugin.settings import Settings
from pytest_oloproof.plugin.tenure import tenured
from pytest_oloproof.running.runner import Runner
from pytest_oloproof.running.stopping import EarlyStop, with_looks
from pytest_oloproof.running.workshop import Workshop


@dataclass(frozen=True, slots=True)
class Agenda:
    plans: Mapping[str, SuiteRun] = field(default_factory=dict)
    ratings: Mapping[str, Rating] = field(default_factory=dict)
    # For each suite that a rule covers: the cases on which a rule answers for each test body.
    covered: Mapping[str, Mapping[str, set[str]]] = field(default_factory=dict)
    early_stop: EarlyStop | None = None


@tenured()
def draw_up(
    items: list[pytest.Item], runners: list[Runner], settings: Settings, workshop: Workshop
) -> Agenda:
    """Checks the policy against the plan, then selects and orders the items in place."""
    policy, project = settings.policy, settings.project
    plans = planned((runner.suite for runner in runners), project.folder)
    suites = list(plans.values())
    rules = _bound_rules(settings, suites)
    baseline = settings.baseline and comparable(settings.baseline, suites, policy, project.folder)
    ratings = project.ratings([*suites, *(baseline.suites if baseline else ())])
    covered = _covered(rules, suites, baseline)
    schedule.select(items, plans, settings)
    plans = schedule.with_selection(plans, items)
    for runner in runners:
        _brief(runner, plans[runner.suite.name], settings, workshop)
    early_stop = None
    if settings.stops_early:
        for name in covered:
            if not plans[name].unselected:
                seeds = [_seed(each, workshop) for each in runners if each.suite.name == name]
                plans[name] = with_looks(plans[name], digest(policy.early_stopping_seed, seeds))

        def decisions(so_far: list[SuiteRun]) -> list[Decision]:
            run = Run("", "", "", None, "finished", tuple(so_far))
            return decide(run, policy, baseline, ratings).decisions

        early_stop = EarlyStop(plans, decisions)
    schedule.arrange(items, plans)
    return Agenda(plans, ratings, covered, early_stop)


def _bound_rules(settings: Settings, suites: list[SuiteRun]) -> list[BoundRule]:
    option = settings.option
    try:
        return bind(settings.policy, suites)
    except ConfigError as error:
        narrowed = (
            option.file_or_dir
            or option.ignore
            or option.ignore_glob
            or getattr(option, "lf", False)
        )
        if narrowed and "no suite" in error.problem:
            error.problem += " (the path arguments may have hidden its suite)"
        raise


def _covered(
    rules: list[BoundRule], suites: list[SuiteRun], baseline: Run | None
) -> dict[str, dict[str, set[str]]]:
    covered: dict[str, dict[str, set[str]]] = {}
    for rule, suite, metric in rules:
        by_criterion = covered.setdefault(suite.name, defaultdict(set))
        bodies = [each for each in metric.criteria if each.definition["type"] == BodyEvaluator.type]
        key, value = slice_of(rule.scope or "")
        for body in bodies:
            ids = {case.id for case in suite.cases if not key or case.slice_value(key) == value}
            if rule.compares and (theirs := counterpart(suite, suites, baseline)):
                ids &= set(pair(suite, theirs).paired)
            by_criterion[body.name] |= ids
    return covered


def _brief(runner: Runner, plan: SuiteRun, settings: Settings, workshop: Workshop) -> None:
    runner.workshop = workshop
    runner.cautious = bool(settings.option.maxfail or settings.option.usepdb)
    if settings.option.oloproof_rerun:
        runner.freshness = "subset"
    elif settings.option.oloproof_refresh:
        runner.freshness = "subset" if plan.unselected else "whole"
    share, limits = workshop.share, runner.concurrency
    fewest = min(
        limits.system if runner.suite.system else 1024, limits.judge if runner.judges else 1024
    )
    if not share.same_disk and fewest < share.workers:
        problem = f"{share.workers} remote workers cannot keep to {fewest} calls at once; raise it"
        raise runner.suite.declaration.error(("concurrency",), problem)


def _seed(runner: Runner, workshop: Workshop) -> str:
    """It changes with the system, so nobody can tune to the cases that come first."""
    fingerprint = runner.current_identity().fingerprint()
    # Remote workers have stores of their own, and must all come to the same order.
    stored = workshop.share.same_disk and runner.suite.system and runner.suite.system.call
    runner.seed = workshop.generations.seed(fingerprint) if stored else fingerprint.seed()
    return runner.seed
