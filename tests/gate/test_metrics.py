"""Every kind of metric, on every structure of suite, against values worked out separately."""

import math
import random
from dataclasses import replace

import pytest
from harness import EXACT, at_most, floor
from made_runs import INSUFFICIENT, JUDGMENTS, RIGHT, changed, ruling, suite, verdict, versus
from scipy.stats import binomtest

from pytest_oloproof import stats
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.run import Execution, Result, SuiteRun
from pytest_oloproof.report import formats

CRITERIA = RIGHT, Criterion("polite", {"type": "regex"}), Criterion("score", {"type": "x"}, (1, 5))
DECLARED = (
    {"id": "both", "type": "every_criterion", "criteria": ["right", "polite"]},
    {"id": "steady", "type": "every_replicate", "criterion": "right"},
    {"id": "whole", "type": "every_case_in_group", "criterion": "right"},
    {"id": "label", "type": "classification", "criterion": "right"},
    {"id": "once", "type": "any_replicate", "criterion": "right"},
    {"id": "mean_cost_usd", "type": "mean", "source": "cost_usd"},
    *(
        {"id": f"median_{source}", "type": "quantile", "source": source, "quantile": 0.5}
        for source in ("score", "latency_ms", "input_tokens", "output_tokens", "cost_usd")
    ),
)
CASES = 60


def drawn(seed, grouped, replicates):
    """A suite with every status in it."""
    draw = random.Random(seed)
    cases = [
        Case(
            id=f"c{n}",
            expected={"label": "ab"[n % 3 == 0]},
            group_id=f"g{int(n**0.8)}" if grouped else None,
            metadata={"side": n % 2},
        )
        for n in range(CASES)
    ]

    def result(case, replicate):
        right, polite, scored = (draw.choice("p" * 12 + "fffmx?") for _ in range(3))
        wanted = case.expected["label"]
        output = {"label": wanted if right == "p" else "ab".replace(wanted, "")}
        measures = (draw.choice([*range(1, 30), None]) for _ in range(4))
        score = Judgment(score=draw.uniform(1, 5)) if scored in "pf" else JUDGMENTS[scored]
        judgments = {"right": JUDGMENTS[right], "polite": JUDGMENTS[polite], "score": score}
        return Result(case.id, replicate, Execution(output, None, *measures), judgments)

    results = tuple(result(case, each) for case in cases for each in range(replicates))
    made = SuiteRun("demo", "", tuple(cases), CRITERIA, replicates, DECLARED, ("metadata.side",))
    return replace(made, results=results)


def cell(judgment):
    return judgment.value if judgment.status == "observed" else judgment.status


def all_of(cells):
    cells = list(cells)
    return next((each for each in (0, "missing", "pending", 1) if each in cells), "excluded")


def by_hand(made, name, kept):
    """The metric's values as a sample, from plain loops."""
    cases = [case for case in made.cases if kept(case)]
    results = [[each for each in made.results if each.case_id == case.id] for case in cases]
    groups, source = [case.group_id for case in cases], name.removeprefix("median_")
    source = source.removeprefix("mean_")

    def value(case, result):
        if source in Execution._fields:
            return getattr(result.execution, source) or "missing"
        if name == "both":
            return all_of(cell(result.judgments[each]) for each in ("right", "polite"))
        if name == "label.recall.a" and case.expected["label"] != "a":
            return "excluded"
        return cell(result.judgments.get(source, result.judgments["right"]))

    table = [[value(case, each) for each in row] for case, row in zip(cases, results, strict=True)]
    if name == "steady":
        table = [[all_of(row)] for row in table]
    if name == "once":
        prevailing = (1, "missing", "pending", 0, "excluded")
        table = [[next(each for each in prevailing if each in row)] for row in table]
    if name == "whole" and groups[0]:
        members = [
            [r for r, g in zip(table, groups, strict=True) if g == one]
            for one in dict.fromkeys(groups)
        ]
        table, groups = [list(map(all_of, zip(*each, strict=True))) for each in members], None
    return stats.Sample(
        [[math.nan if isinstance(each, str) else each for each in row] for row in table],
        groups,
        [[each == "pending" for each in row] for row in table],
        (1, 5) if source == "score" else (0, math.inf) if source != name else (0, 1),
        [[each == "excluded" for each in row] for row in table],
    )


@pytest.mark.parametrize("replicates", [1, 3])
@pytest.mark.parametrize("weighting", [None, "case", "group"])
def test_each_metric_alone_in_slices_and_against_a_baseline(weighting, replicates):
    ours, theirs = (drawn(seed, weighting is not None, replicates) for seed in (1, 2))
    options = {"weighting": weighting or "case"}
    rule = versus("superiority", "label.recall.a")
    decided = verdict(ours, rule, baseline=theirs, cluster_weighting=options["weighting"])
    checked = 0
    for found in *decided.metrics, *decided.slices, *decided.differences:
        name, scope = found.metric.name, found.scope
        if name.startswith("label.") and name != "label.recall.a":
            continue
        sides = [
            by_hand(side, name, lambda case, s=scope: not s or s[-1] == str(case.metadata["side"]))
            for side in ([ours] if found.baseline_values is None else [ours, theirs])
        ]
        if found.metric.kind == "quantile":
            method = stats.quantile_difference_interval if sides[1:] else stats.quantile_interval
            expected = method(*sides, 0.5, **options)
        else:
            expected = (stats.difference_interval if sides[1:] else stats.mean_interval)(
                *sides, **options
            )
        got = found.interval
        assert (got.estimate, got.lower, got.upper, got.units, got.approximate) == pytest.approx(
            (
                expected.estimate,
                expected.lower,
                expected.upper,
                expected.units,
                expected.approximate,
            )
        ), (name, scope)
        checked += 1
    assert checked == 14 + 2 * 13 + 14
    assert all(formats.rendered(kind, decided) for kind in ("json", "markdown"))


def classified(rows, grouped=False):
    """Each row is the expected label, and then what each replicate said; m is no answer."""
    cases = tuple(
        Case(id=f"c{n}", expected={"label": row[0]}, group_id=f"g{n // 2}" if grouped else None)
        for n, row in enumerate(rows)
    )
    results = tuple(
        Result(
            f"c{n}",
            at,
            Execution({"label": said}),
            {"right": JUDGMENTS["m" if said == "m" else "fp"[said == row[0]]]},
        )
        for n, row in enumerate(rows)
        for at, said in enumerate(row[1:])
    )
    return SuiteRun("demo", "", cases, (RIGHT,), len(rows[0]) - 1, DECLARED[3:4], results=results)


def interval_of(made, name, **keys):
    return verdict(made, floor(0.01, name), **keys).decisions[0].estimate.interval


def test_precision_and_recall_are_rates_over_the_right_cases():
    made = classified(["aa"] * 12 + ["ab"] * 3 + ["ba"] * 5 + ["bb"] * 20)
    for name, passed, total in ("label.precision.a", 12, 17), ("label.recall.a", 12, 15):
        found = interval_of(made, name)
        assert (found.lower, found.upper) == pytest.approx(binomtest(passed, total).proportion_ci())
    [confusion] = verdict(made).analyses[0].confusions
    assert confusion.counts == {("a", "a"): 12, ("a", "b"): 3, ("b", "a"): 5, ("b", "b"): 20}


def test_a_case_without_an_answer_might_have_lowered_any_precision():
    found = interval_of(classified(["aa"] * 12 + ["bm"] * 5), "label.precision.a")
    assert found.lower == pytest.approx(binomtest(12, 17).proportion_ci().low)
    found = interval_of(classified(["aaa"] * 12 + ["bmm"] * 5), "label.precision.a")
    assert found.lower == pytest.approx(binomtest(12, 17).proportion_ci().low)
    assert (found.approximate, found.clusters) == (False, None)


@pytest.mark.parametrize("grouped", [False, True])
def test_precision_weighs_a_case_by_how_often_it_gave_the_label(grouped):
    made = classified(["a" + "a" + "b" * 9] * 180 + ["b" + "a" * 10] * 20, grouped)
    found = interval_of(made, "label.precision.a")
    assert found.estimate == pytest.approx(180 / 380)
    assert (found.lower < 180 / 380 < found.upper < 0.7, found.approximate) == (True, grouped)


@pytest.mark.parametrize("replicates", [1, 2])
def test_precision_against_a_baseline(replicates):
    sharp = classified(["a" + "a" * replicates] * 50 + ["b" + "b" * replicates] * 50)
    blunt = classified(["a" + "a" * replicates] * 50 + ["b" + "a" * replicates] * 50)
    rule = versus("superiority", "label.precision.a")
    assert ruling(sharp, rule, baseline=blunt)[0] == "PASS"
    assert ruling(blunt, rule, baseline=sharp)[0] == "FAIL"
    assert ruling(sharp, rule, baseline=sharp)[0] == INSUFFICIENT


def test_a_call_that_failed_quickly_is_not_a_quick_call():
    def broken(position, result):
        return result._replace(execution=Execution(error="refused", latency_ms=1))

    rule = {"id": "quick", "metric": "latency_p50", "max": 100}
    assert ruling(changed(suite("m" * 30), broken), rule) == (INSUFFICIENT, "no_observations")


def test_declared_metrics_and_slices_through_pytest(workspace):
    cases = [
        {
            "id": f"c{n}",
            "group_id": f"g{n // 2}",
            "input": {"say": "no" if n < 3 else "yes", "n": n},
            "expected": {"label": "no" if n == 0 else "yes"},
            "metadata": {"lang": "de" if n < 4 else "en"},
        }
        for n in range(24)
    ]
    polite = {"type": "regex", "criterion": "polite", "field": "label", "pattern": "yes"}
    metrics = [*DECLARED[:4], DECLARED[7]]
    keys = {"replicates": 2, "metrics": metrics, "slices": ["metadata.lang"]}
    workspace.suite(cases, evaluators=[EXACT, polite], **keys)
    workspace.policy(
        floor(0.6, scope="slice/metadata.lang=en"),
        at_most(2, "whole"),
        floor(0.6, "label.precision.yes") | {"id": "precise"},
        {"id": "quick", "metric": "latency_p50", "max": 60_000},
        cluster_weighting="group",
    )
    live = workspace.gate("--oloproof-save=base.json")
    assert live.code == 0
    counted = {m["name"]: (m["passed"], m["observed"]) for m in live.report["metrics"]}
    assert counted == {
        "right": (44, 48),
        "polite": (42, 48),
        "both": (42, 48),
        "steady": (22, 24),
        "whole": (20, 24),
        "label.precision.no": (2, 6),
        "label.recall.no": (2, 2),
        "label.precision.yes": (42, 42),
        "label.recall.yes": (42, 46),
        **{f"label.{name}": (None, 48) for name in ("f1.no", "f1.yes", "macro_f1")},
        "median_latency_ms": (None, 48),
        "latency_p50": (None, 48),
    }
    assert "lang=de  50.0%" in live.text
    assert "Commonest mistakes of label: yes taken for no (4)" in live.text
    again = workspace.gate("--oloproof-baseline=base.json")
    rates = [each for each in again.report["differences"] if each["kind"] == "rate"]
    assert {each["estimate"] for each in rates} == {0}


POOLED = """
import pytest
from pytest_oloproof import Case, ExactMatch, Regex, evaluator

right = evaluator(ExactMatch(field="label"{options}))
polite = evaluator(Regex(field="label", pattern="(?i)yes"))

def answer(given):
    return {{"label": "YES" if given % 10 == 0 else "yes"}}

def cases(numbers):
    return [Case(id=f"c{{n}}", input=n, expected={{"label": "yes"}}) for n in numbers]

@pytest.mark.oloproof(suite="pool", cases=cases(range(20)), system=answer)
def test_both(right, polite): ...

@pytest.mark.oloproof(suite="pool", cases=cases(range(20, 30)), system=answer)
def test_one(polite): ...
"""


def test_a_criterion_of_some_pooled_tests_counts_only_their_cases(workspace):
    workspace.write("test_pool.py", POOLED.format(options=""))
    workspace.policy(floor(0.6))
    first = workspace.gate("--oloproof-save=base.json")
    counted = [(m["passed"], m["observed"], m["missing"]) for m in first.report["metrics"]]
    assert (first.code, sorted(counted)) == (0, [(18, 20, 0), (30, 30, 0)])

    workspace.write("test_pool.py", POOLED.format(options=", casefold=True"))
    workspace.policy(versus("non_inferiority", margin=0.2))
    second = workspace.gate("--oloproof-baseline=base.json")
    difference = second.metric(among="differences")
    assert (second.code, difference["estimate"], difference["observed"]) == (0, 0, 20)
