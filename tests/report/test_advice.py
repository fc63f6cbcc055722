"""Advice and remarks name only what exists, and say what to change."""

from dataclasses import replace

import pytest
from harness import at_most, floor
from made_runs import RIGHT, changed, prose, run, suite, verdict, versus

from pytest_oloproof import Case, ExactMatch
from pytest_oloproof.evaluators.judging import judge
from pytest_oloproof.model.judgment import PASSED, Judgment
from pytest_oloproof.model.run import Execution
from pytest_oloproof.registry import BUILT_IN
from pytest_oloproof.report.html import case_list, html_report

PREDICTIVE = ({"id": "k", "type": "predictive", "positive": "yes", "score_field": None},)
CLASSES = ({"id": "k", "type": "classification", "criterion": "right"},)


def predicted(letters):
    """A classifier's labels, with no criterion that records its mistakes."""
    made = changed(suite(letters), lambda _, result: result._replace(judgments={}))
    return replace(made, criteria=(), metrics=PREDICTIVE)


@pytest.mark.parametrize(
    "rule",
    [
        floor(0.99, "k.accuracy"),
        floor(0.99, "k.recall"),
        at_most(0, "k.accuracy"),
        versus("observed_regressions", "k.accuracy", max_broken=0),
    ],
)
def test_a_rate_without_a_criterion_points_at_a_case_and_not_at_an_empty_list(rule):
    text = prose(verdict(predicted("pp" + "f" * 38), rule, baseline=predicted("p" * 40)))
    assert ("--case=c2`" in text, "--failures" in text) == (True, False)


def test_a_metric_of_the_whole_set_names_no_worst_case():
    text = prose(verdict(predicted("pp" + "f" * 38), floor(0.99, "k.f1")))
    assert ("no one case decides it" in text, "--case" in text) == (True, False)
    text = prose(verdict(suite("pp" + "f" * 38, metrics=CLASSES), floor(0.99, "k.macro_f1")))
    assert ("--failures" in text, "--case" in text) == (True, False)


def test_only_a_gated_judge_has_its_word_taken():
    criteria = (RIGHT, replace(RIGHT, name="tone", is_model_judge=True))
    both = dict.fromkeys(("right", "tone"), PASSED)
    made = changed(suite("pp", criteria=criteria), lambda _, r: r._replace(judgments=both))
    for metric in "right", "tone":
        text = prose(verdict(made, floor(0.1, metric), require_validated_evaluators=False))
        assert ("gate takes the judge's own word for tone" in text) == (metric == "tone")


@pytest.mark.parametrize(
    ("evaluator", "output", "expected", "hint"),
    [
        (ExactMatch(field="label"), {"class": "a"}, {"label": "a"}, "found no `label` in any"),
        (ExactMatch(field="label"), '{"label": "a"}', {"label": "a"}, "Set `parse: json`"),
        (ExactMatch(), "a", ["a", "b"], "set `any_of: true`"),
        (BUILT_IN.evaluators.get("tool_calls")(), "a", [{"name": "find"}], "saw no model request"),
    ],
)
def test_options_that_fit_no_output_get_a_hint(evaluator, output, expected, hint):
    evaluator, call = evaluator.model_copy(update={"criterion": "right"}), Execution(output)
    judgments = {"right": judge(evaluator, Case(input=0, expected=expected), call)}
    made = suite("fff", criteria=(evaluator.as_criterion(),))
    made = changed(made, lambda _, result: result._replace(execution=call, judgments=judgments))
    assert hint in prose(verdict(made))
    one_pass = changed(made, lambda at, r: r if at else r._replace(judgments={"right": PASSED}))
    assert hint not in prose(verdict(one_pass))


def test_a_case_that_both_passes_and_misses_is_called_flaky():
    assert "1 case of demo both passed and missed right (flaky): c1." in prose(
        verdict(suite("pppfff", replicates=2))
    )
    assert "flaky" not in prose(verdict(suite("ppff", replicates=2)))


@pytest.mark.parametrize(
    ("leans", "said"), [([1], "+100% over 1 pair:"), ([-1, 0, 0, 0], "-25% over 4 pairs:")]
)
def test_position_bias_is_the_mean_lean(leans, said):
    def with_lean(at, result):
        judgment = Judgment(score=0.5, details={"position_bias": leans[at]})
        return result._replace(judgments={"right": judgment})

    criteria = (replace(RIGHT, is_model_judge=True, score_range=(0, 1)),)
    assert said in prose(verdict(changed(suite("p" * len(leans), criteria=criteria), with_lean)))


def test_a_mistake_marks_exactly_the_answers_that_it_counts():
    said = ["no", "no", "not yes", "no", "x" * 90 + "a", "x" * 90 + "b"]
    made = suite("f" * 6, replicates=2, metrics=CLASSES)
    made = changed(made, lambda at, r: r._replace(execution=Execution({"label": said[at]})))
    decided = verdict(made)
    labels = [label for row in case_list.rows(decided) for _, label in row.marks]
    assert [labels.count(each) for each in labels] == [3, 3, 1, 3, 1, 1]
    assert 'show=mistaken&amp;on=k%3A+yes+taken+for+no">3<' in html_report(decided)


@pytest.mark.parametrize(
    ("source", "said"), [("steps", "none was seen"), ("cost_usd", "report_usage")]
)
def test_a_missing_measure_says_where_it_would_come_from(source, said):
    made = suite("pp", metrics=({"id": "m", "type": "mean", "source": source},))
    assert said in prose(verdict(made, versus("observed_value", "m", max=4)))


def test_a_system_that_is_ruled_out_beside_an_open_interval_is_explained():
    systems = (suite(each, system_name=each[:3]) for each in ("p" * 20, "f" + "p" * 19))
    decided = verdict(run(*systems), floor(0.1))
    assert "includes 0" not in prose(decided)
    standings = decided.rankings[0].standings
    standings[1] = standings[1]._replace(could_be_best=False)
    assert "includes 0" in prose(decided)
