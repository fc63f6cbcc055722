"""Which suite and metric each rule is about. Needs only the plan, so it runs before any call."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_oloproof.errors import listing, suggestion
from pytest_oloproof.gate.metrics import Metric, latency_metric, metrics_of
from pytest_oloproof.gate.policy import Policy, Rule, slice_of
from pytest_oloproof.model.run import SuiteRun


class BoundRule(NamedTuple):
    rule: Rule
    suite: SuiteRun
    metric: Metric


def bind(policy: Policy, suites: Sequence[SuiteRun]) -> list[BoundRule]:
    metrics = {suite.name: metrics_of(suite) for suite in suites}
    bound = [_bound(policy, rule, suites, metrics) for rule in policy.rules]
    for each in bound:
        _check_scope(policy, each)
        _check_numbers(policy, each)
    return bound


def _bound(
    policy: Policy,
    rule: Rule,
    suites: Sequence[SuiteRun],
    metrics: Mapping[str, Mapping[str, Metric]],
) -> BoundRule:
    if not suites:
        raise policy.error(rule, "metric", f"no suite has `{rule.metric}`: none was collected")
    if rule.suite is not None and rule.suite not in metrics:
        problem = f"there is no suite `{rule.suite}`; {suggestion(rule.suite, metrics)}"
        raise policy.error(rule, "suite", problem)
    candidates = [suite for suite in suites if rule.suite in (None, suite.name)]
    found = [
        BoundRule(rule, suite, metric)
        for suite in candidates
        if (metric := metrics[suite.name].get(rule.metric) or latency_metric(rule.metric))
    ]
    if not found:
        names = sorted({name for suite in candidates for name in metrics[suite.name]})
        choices = listing([*names, "latency_p50", "latency_p95"], most=20)
        nearest = suggestion(rule.metric, names)
        offer = f"{nearest} The choices are {choices}" if nearest.endswith("?") else nearest
        raise policy.error(rule, "metric", f"no suite has `{rule.metric}`; {offer}")
    if len(found) > 1:
        owners = listing((each.suite.name for each in found), most=20)
        problem = f"several suites have `{rule.metric}`; add `suite:` with one of {owners}"
        raise policy.error(rule, "metric", problem)
    return found[0]


def _check_scope(policy: Policy, bound: BoundRule) -> None:
    if bound.rule.scope is None:
        return
    key, value = slice_of(bound.rule.scope)
    values = {found for case in bound.suite.cases if (found := case.slice_value(key)) is not None}
    if value not in values:
        offer = suggestion(value, values) if values else f"no case has `{key}`"
        raise policy.error(bound.rule, "scope", f"no case is in this slice; {offer}")


def _check_numbers(policy: Policy, bound: BoundRule) -> None:
    rule, _, metric = bound
    least, most = metric.value_range
    for key, number, low, high in (
        ("min", rule.min, least, most),
        ("max", rule.max, least, most),
        ("margin", rule.margin, 0, most - least),
    ):
        if number is None or low <= number < high or (key, number) == ("min", high):
            continue
        fault = "would pass any" if number == high else "does not fit"
        problem = f"{number:g} {fault} `{metric.name}`, which runs from {least:g} to {most:g}"
        if metric.kind == "rate" and 1 <= number <= 100:
            problem += f"; for {number:g}% write {number / 100:g}"
        raise policy.error(rule, key, problem)
    if rule.kind == "observed_count" and metric.kind != "rate":
        raise policy.error(rule, "kind", f"`{metric.name}` has no failures to count")
    if rule.kind in ("non_inferiority", "superiority") and metric.is_cost and not rule.direction:
        problem = f"say which way `{metric.name}` is better: `direction: max` if lower is"
        raise policy.error(rule, "direction", problem)
