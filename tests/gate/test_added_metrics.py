"""Metrics that hooks add, decided in-process."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
from harness import at_most, floor
from made_runs import INSUFFICIENT, changed, prose, run, suite, versus

from pytest_oloproof.errors import OloproofError
from pytest_oloproof.gate.metrics.base import MeanMetric, RateMetric, ReportTable, SetMetric
from pytest_oloproof.gate.metrics.declared import stored_form
from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.gate.verdict import decide
from pytest_oloproof.model.run import Execution
from pytest_oloproof.registry import BUILT_IN, Registry
from pytest_oloproof.report import formats
from pytest_oloproof.report.data import json_report


class SaysYes(RateMetric):
    type = "says_yes"

    def value(self, case, execution):
        return execution.output["label"] == "yes"


class Share(SetMetric):
    """The same number as a function of the whole set, with Hoeffding's bounds."""

    type = "share"
    value_range = (0, 1)

    def observe(self, case, execution):
        return (execution.output["label"], case.expected["label"])

    def compute(self, observations):
        return sum(said == wanted for said, wanted in observations) / len(observations)

    def bounds(self, observations, confidence):
        width = math.sqrt(math.log(2 / (1 - confidence)) / (2 * len(observations)))
        return self.compute(observations) - width, self.compute(observations) + width

    def report_tables(self, table, rows):
        return [ReportTable("Sizes", ["<b>what</b>", "count"], [["rows", len(rows)]])]


class Huge(MeanMetric):
    type = "huge"

    def value(self, case, execution):
        return 500


def registry_of(*classes):
    return Registry(lambda: SimpleNamespace(pytest_oloproof_metrics=lambda: [classes]))


REGISTRY = registry_of(SaysYes, Share, Huge)


def having(cls, made, **fields):
    made = suite(made) if isinstance(made, str) else made
    return replace(made, metrics=(stored_form(cls(id="added"), REGISTRY),), **fields)


def decided(made, *rules, baseline=None, registry=REGISTRY, **keys):
    before = baseline and run(baseline, name="run_old")
    return decide(run(made), Policy(rules=rules, **keys), before, {}, registry)


def ruled(*arguments, **keys):
    [decision] = decided(*arguments, **keys).decisions
    return decision.state, *decision.reasons


@pytest.mark.parametrize("made", [suite("ppfp" * 9), suite("ppfp pp pf" * 9, replicates=2)])
def test_an_added_mean_has_the_intervals_of_a_criterion(made):
    made = having(SaysYes, made, slices=("metadata.side",))
    passing = {"execution": made.results[0].execution, "judgments": made.results[0].judgments}
    before = changed(made, lambda _, result: result._replace(**passing))
    found = decided(made, at_most(0, "added"), baseline=before)
    estimates = *found.metrics, *found.slices, *found.differences
    ours, builtin = (
        [e.interval for e in estimates if e.metric.name == n] for n in ("added", "right")
    )
    assert (len(ours), ours, found.exit_code) == (4, builtin, 1)


def test_a_set_metric_takes_rules_slices_and_a_baseline():
    made = having(Share, "pf" * 100)
    assert ruled(made, floor(0.3, "added"))[0] == "PASS"
    assert ruled(made, floor(0.3, "added", scope="slice/metadata.side=odd"))[0] == "FAIL"
    assert ruled(made, versus("superiority", "added"), baseline="f" * 200)[0] == "PASS"
    assert ruled(made, versus("superiority", "added"), baseline=made)[0] == INSUFFICIENT


def same_input(made):
    return replace(made, cases=tuple(replace(case, input="same") for case in made.cases))


@pytest.mark.parametrize(
    "made",
    [suite("pp " * 50), suite("p" * 100, 2), suite("p" * 99 + "-"), same_input(suite("p" * 100))],
    ids=["groups", "replicates", "missing", "repeats"],
)
def test_bounds_that_assume_independence_are_not_used_without_it(made):
    found = decided(having(Share, made), floor(0.3, "added"))
    [decision] = found.decisions
    assert (decision.estimate.interval.estimate, decision.reasons) == (1, ("interval_unavailable",))
    assert "no interval" in prose(found)


def test_a_metrics_own_table_is_in_the_reports_as_text():
    found = decided(having(Share, "ppp"), floor(0.3))
    [table] = json_report(found)["tables"]
    assert (table["title"], table["rows"]) == ("Sizes", [["rows", 3]])
    assert "| `<b>what</b>` | count |" in formats.rendered("markdown", found).decode()
    assert "<th>&lt;b&gt;what&lt;/b&gt;</th>" in formats.rendered("html", found).decode()


@pytest.mark.parametrize(
    ("base", "method", "answer", "problem"),
    [
        (SaysYes, "value", 0.5, "0.5 is neither a pass nor a miss"),
        (Share, "compute", "high", "must be real number"),
        (Share, "bounds", None, "not iterable"),
    ],
)
def test_a_wrong_kind_of_answer_names_the_metric(base, method, answer, problem):
    cls = type("Wrong", (base,), {"__module__": "wrong", method: lambda *_: answer})
    with pytest.raises(OloproofError, match=f"The metric `added` failed .*{problem}"):
        decided(having(cls, "ppp"), floor(0.3, "added"), registry=registry_of(cls))


def test_a_value_outside_the_range_gives_no_verdict():
    with pytest.raises(OloproofError, match=r"`added` failed on c0: .* 500 is outside its range"):
        decided(having(Huge, "ppp"), floor(0.3, "added"))


@pytest.mark.parametrize(
    "registry", [BUILT_IN, registry_of(type("Other", (SaysYes,), {"__module__": "other"}))]
)
@pytest.mark.parametrize(
    "rule", [floor(0.3, "added"), at_most(0, "added.part"), versus("superiority", "added")]
)
def test_a_rule_on_a_class_that_is_not_loaded_blocks(registry, rule):
    made = having(SaysYes, "p" * 40)
    found = decided(
        made, rule, floor(0.5) | {"id": "other"}, baseline=made, registry=registry, block_on=[]
    )
    assert [each.reasons[0] for each in found.decisions] == [
        "metric_unavailable",
        "lower_bound_meets_minimum",
    ]
    assert found.exit_code == 3
    assert "not loaded here: added" in prose(found)
    assert all(formats.rendered(kind, found) for kind in ("json", "markdown", "html"))


def test_the_gate_reads_no_output_unless_a_metric_does():
    class Unread(Execution):
        @property
        def output(self):
            raise AssertionError("an output was read")

    made = changed(suite("ppfp"), lambda _, result: result._replace(execution=Unread(latency_ms=1)))
    rules = floor(0.5), {"id": "quick", "metric": "latency_p50", "max": 9}
    found = decided(made, *rules, baseline=made)
    assert (found.metrics[0].interval.estimate, found.differences[0].interval.estimate) == (0.75, 0)
    with pytest.raises(OloproofError, match="an output was read"):
        decided(having(SaysYes, made), floor(0.5, "added"))
