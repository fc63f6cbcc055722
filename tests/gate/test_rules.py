"""Rules, guards and exit codes."""

from dataclasses import replace
from itertools import permutations

import pytest
from harness import at_most, floor
from made_runs import INSUFFICIENT, REVIEW, RIGHT, prose, ruling, run, suite, timed, verdict, versus

from pytest_oloproof.errors import ConfigError
from pytest_oloproof.gate.policy import Rule
from pytest_oloproof.gate.rules import outcome
from pytest_oloproof.gate.verdict import worst_exit_code
from pytest_oloproof.stats import Interval

CEILING = {"id": "ceiling", "metric": "right", "max": 0.5}
MARGIN, BETTER = versus("non_inferiority", margin=0.25), versus("superiority")
SAME = versus("equivalence", margin=0.25)
GROUPS = "ppp " * 30
APPROXIMATE = {"allow_approximate_methods": True}


@pytest.mark.parametrize(
    ("rule", "lower", "upper", "state", "reason"),
    [
        (floor(0.5), 0.5, 0.9, "PASS", "lower_bound_meets_minimum"),
        (floor(0.5), 0.1, 0.499, "FAIL", "upper_bound_below_minimum"),
        (floor(0.5), 0.1, 0.5, INSUFFICIENT, "interval_overlaps_threshold"),
        (CEILING, 0.1, 0.5, "PASS", "upper_bound_meets_maximum"),
        (CEILING, 0.501, None, "FAIL", "lower_bound_above_maximum"),
        (CEILING, 0.5, 0.9, INSUFFICIENT, "interval_overlaps_threshold"),
        (MARGIN, -0.25, 0.9, "PASS", "lower_bound_above_margin"),
        (MARGIN, -0.9, -0.251, "FAIL", "upper_bound_below_margin"),
        (MARGIN, -0.9, -0.25, INSUFFICIENT, "interval_overlaps_margin"),
        (MARGIN | {"direction": "max"}, -0.9, 0.25, "PASS", "lower_bound_above_margin"),
        (MARGIN | {"direction": "max"}, 0.251, 0.9, "FAIL", "upper_bound_below_margin"),
        (BETTER, 0.001, 0.9, "PASS", "difference_above_zero"),
        (BETTER, -0.9, 0, "FAIL", "difference_below_zero"),
        (BETTER, 0, 0.9, INSUFFICIENT, "interval_overlaps_zero"),
        (BETTER | {"direction": "max"}, -0.9, -0.001, "PASS", "difference_above_zero"),
        (BETTER | {"direction": "max"}, 0, 0.9, "FAIL", "difference_below_zero"),
        (SAME, -0.249, 0.249, "PASS", "interval_within_margins"),
        (SAME, -0.9, -0.25, "FAIL", "interval_outside_margins"),
        (SAME, 0.25, 0.9, "FAIL", "interval_outside_margins"),
        (SAME, -0.25, 0.1, INSUFFICIENT, "interval_overlaps_margins"),
        (SAME, -0.1, 0.25, INSUFFICIENT, "interval_overlaps_margins"),
    ],
)
def test_each_rule_at_its_edges(rule, lower, upper, state, reason):
    interval = Interval(0, lower, upper, "dirichlet", False, 9, None, False)
    assert outcome(Rule(**rule), interval) == (state, reason)


@pytest.mark.parametrize(
    ("made", "limit", "expected"),
    [
        ("ppfmx", 2, ("PASS", "observed_failures_within_limit")),
        ("ppfm", 1, (INSUFFICIENT, "missing_could_change_outcome")),
        ("ppf-", 1, (INSUFFICIENT, "missing_could_change_outcome")),
        ("pffm", 1, ("FAIL", "observed_failures_exceed_limit")),
        ("ppf?", 1, (REVIEW, "pending_review")),
        ("pm?", 0, (REVIEW, "pending_review")),
        ("pmm?", 1, (INSUFFICIENT, "missing_could_change_outcome")),
        ("mmm", 2, (INSUFFICIENT, "no_observations")),
        ("ppp ppm", 1, ("PASS", "observed_failures_within_limit")),
        (suite("ffff", 2), 0, ("FAIL", "observed_failures_exceed_limit")),
        (suite("ppmf", 2), 0, ("FAIL", "observed_failures_exceed_limit")),
        (suite("ppff", 2), 1, ("PASS", "observed_failures_within_limit")),
        (suite("pppm", 2), 0, (INSUFFICIENT, "missing_could_change_outcome")),
    ],
)
def test_a_count_is_of_cases_and_skips_the_guards_of_intervals(made, limit, expected):
    rule = at_most(limit, max_missing_fraction=0)
    assert ruling(made, rule, cluster_method="bootstrap") == expected


@pytest.mark.parametrize(
    ("made", "rule", "keys", "expected"),
    [
        ("xxx", floor(0.01), {}, (INSUFFICIENT, "no_observations")),
        (
            "mmm",
            MARGIN | {"max_missing_fraction": 0.5, "requires_manual_review": True},
            {},
            (INSUFFICIENT, "no_observations", "no_baseline", "missingness_exceeds_policy"),
        ),
        (
            "p" * 8 + "mmxx",
            floor(0.01, max_missing_fraction=0.19),
            {},
            (INSUFFICIENT, "missingness_exceeds_policy"),
        ),
        (
            "p" * 8 + "mm",
            floor(0.01, max_missing_fraction=0.2),
            {},
            ("PASS", "lower_bound_meets_minimum"),
        ),
        ("f" * 30, floor(0.9, requires_manual_review=True), {}, (REVIEW, "policy_requires_review")),
        ("ppp ppm", floor(0.01), {}, (REVIEW, "approximate_method_not_permitted")),
        (
            suite("pppp pppp", 2),
            floor(0.01, requires_manual_review=True),
            {"cluster_method": "bootstrap"},
            (
                REVIEW,
                "policy_requires_review",
                "unsupported_dependence_structure",
                "approximate_method_not_permitted",
            ),
        ),
        (
            GROUPS,
            MARGIN,
            APPROXIMATE | {"baseline": GROUPS, "cluster_method": "bootstrap"},
            (REVIEW, "unsupported_dependence_structure"),
        ),
        (
            GROUPS,
            MARGIN,
            APPROXIMATE | {"baseline": GROUPS, "difference_method": "betting"},
            (REVIEW, "unsupported_dependence_structure"),
        ),
        (
            GROUPS,
            MARGIN,
            {"baseline": GROUPS, "difference_method": "betting", "cluster_weighting": "group"},
            ("PASS", "lower_bound_above_margin"),
        ),
        (
            "ppp ppm",
            floor(0.01),
            APPROXIMATE,
            (INSUFFICIENT, "missingness_unbounded", "insufficient_clusters"),
        ),
        (
            GROUPS,
            MARGIN,
            APPROXIMATE | {"baseline": "m" + GROUPS[1:]},
            (INSUFFICIENT, "missingness_unbounded"),
        ),
        ("ppp " * 19, floor(0.1), APPROXIMATE, (INSUFFICIENT, "insufficient_clusters")),
        (
            "ppp " * 19 + "mm",
            floor(0.1, max_missing_fraction=0.5),
            APPROXIMATE,
            (INSUFFICIENT, "insufficient_clusters"),
        ),
        ("ppp " * 20, floor(0.1), APPROXIMATE, ("PASS", "lower_bound_meets_minimum")),
        (
            "ppp " * 9,
            floor(0.1),
            {"cluster_weighting": "group"},
            ("PASS", "lower_bound_meets_minimum"),
        ),
        ("p " * 9, floor(0.1), {}, ("PASS", "lower_bound_meets_minimum")),
        (
            "ppf " * 30,
            floor(0.1),
            APPROXIMATE | {"cluster_method": "bootstrap"},
            (INSUFFICIENT, "interval_unavailable"),
        ),
    ],
)
def test_the_first_tier_of_guards_with_a_hit_lists_all_of_its_hits(made, rule, keys, expected):
    assert ruling(made, rule, **keys) == expected


def test_a_quantile_without_an_upper_bound_cannot_pass_but_can_fail():
    rule = {"id": "quick", "metric": "latency_p95", "max": 100}
    assert ruling(timed([10] * 30), rule) == (INSUFFICIENT, "interval_unavailable")
    assert ruling(timed([10] * 72), rule) == ("PASS", "upper_bound_meets_maximum")
    assert ruling(timed([10] * 72 + [None]), rule) == (INSUFFICIENT, "interval_unavailable")
    assert verdict(timed([9000] * 30), rule, block_on=["FAIL"]).exit_code == 1


@pytest.mark.parametrize("rule", [floor(0.1), floor(0.1, "both"), at_most(0)])
def test_a_judge_decides_nothing_until_it_is_validated(rule):
    judge = replace(RIGHT, is_model_judge=True)
    both = {"id": "both", "type": "every_criterion", "criteria": ["right"]}
    made = suite("p" * 30, criteria=(judge,), metrics=(both,))
    assert ruling(made, rule) == (INSUFFICIENT, "evaluator_not_validated")
    assert ruling(made, rule, require_validated_evaluators=False)[0] == "PASS"


@pytest.mark.parametrize(
    ("made", "rule", "baseline", "state"),
    [
        ("p" * 40 + "?", floor(0.7), None, "PASS"),
        ("f" * 40 + "?", floor(0.7), None, "FAIL"),
        ("p" * 17 + "???", floor(0.7), None, REVIEW),
        ("f" * 5 + "???", floor(0.7), None, REVIEW),
        ("?" * 20, floor(0.7), None, REVIEW),
        ("pppf?", floor(0.7), None, INSUFFICIENT),
        ("p" * 20, MARGIN, "p" * 5 + "?" * 15, "PASS"),
        ("p" * 20, BETTER, "p" * 5 + "?" * 15, REVIEW),
        ("?" * 20, SAME, "?" * 20, REVIEW),
    ],
)
def test_pending_cases_ask_for_review_only_where_it_could_decide(made, rule, baseline, state):
    assert ruling(made, rule, baseline=baseline)[0] == state


@pytest.mark.parametrize(
    ("made", "rule", "keys", "gate"),
    [
        ("p" * 30, floor(0.7), {}, ("ALLOW", 0)),
        ("f" * 30, floor(0.7), {}, ("BLOCK", 1)),
        ("ppp", floor(0.7), {}, ("BLOCK", 3)),
        ("ppp", floor(0.7, requires_manual_review=True), {}, ("BLOCK", 4)),
        ("ppp", floor(0.7), {"warn_on": [INSUFFICIENT]}, ("WARN", 0)),
        ("f" * 30, floor(0.7), {"warn_on": [INSUFFICIENT]}, ("BLOCK", 1)),
        ("ppp", floor(0.7), {"block_on": ["fail"]}, ("ALLOW", 0)),
        ("mmm", floor(0.7), {"block_on": []}, ("BLOCK", 3)),
        ("ppp", MARGIN, {"warn_on": [INSUFFICIENT]}, ("BLOCK", 3)),
        ("ppm", floor(0.7, max_missing_fraction=0), {"block_on": []}, ("BLOCK", 3)),
        ("p" * 30 + "-", floor(0.7), {"block_on": []}, ("BLOCK", 5)),
        ("f" * 30 + "-", floor(0.7), {}, ("BLOCK", 1)),
        (
            run("p" * 30, status="interrupted"),
            floor(0.7),
            {"block_on_partial_run": False},
            ("BLOCK", 5),
        ),
        (run(status="interrupted"), floor(0.7), {}, ("BLOCK", 5)),
    ],
)
def test_what_blocks(made, rule, keys, gate):
    decided = verdict(made, rule, **keys)
    assert (decided.action, decided.exit_code) == gate


def test_exit_codes_have_one_precedence():
    order = [2, 1, 5, 4, 3, 0]
    assert all(
        worst_exit_code(a, b) == min(a, b, key=order.index) for a, b in permutations(order, 2)
    )
    reviewed = floor(0.1, requires_manual_review=True) | {"id": "reviewed"}
    assert verdict("ppf", floor(0.7), reviewed).exit_code == 4
    assert verdict("ppf-", floor(0.7), reviewed).exit_code == 5
    assert verdict("ppf-", floor(0.7), reviewed, at_most(0)).exit_code == 1


def test_a_finished_run_of_no_suite_is_refused():
    with pytest.raises(ConfigError, match="none was collected"):
        verdict(run(), floor(0.7))


def test_only_cases_that_the_user_left_out_can_be_let_go():
    made = suite("p" * 20 + "--", unselected=("c20", "c21"))
    strict = verdict(made, floor(0.7))
    assert (strict.exit_code, strict.metrics[0].counts.missing) == (5, 2)
    lenient = verdict(made, floor(0.7), block_on_partial_run=False)
    assert (lenient.exit_code, lenient.complete, lenient.metrics[0].counts.missing) == (0, False, 0)
    assert "demo is decided without 2 cases" in prose(lenient)
    crashed = verdict(replace(made, unselected=("c20",)), floor(0.7), block_on_partial_run=False)
    assert (crashed.exit_code, crashed.metrics[0].counts.missing) == (5, 1)


def test_skipping_one_replicate_does_not_hide_the_miss_of_another():
    made = suite("pppp" + "f-", 2, unselected=("c2",))
    assert verdict(made, at_most(0), block_on_partial_run=False).exit_code == 1


def test_a_suite_that_no_rule_names_cannot_make_the_run_partial():
    both = run("p" * 30, suite("p--", name="other"))
    assert verdict(both, floor(0.7, suite="demo")).exit_code == 0


def test_a_scope_decides_on_its_slice_alone():
    assert ruling("pf" * 30, floor(0.8, scope="slice/metadata.side=even"))[0] == "PASS"
    assert ruling("pf" * 30, floor(0.2, scope="slice/metadata.side=odd"))[0] == "FAIL"
    assert ruling("pf" * 30, at_most(0, scope="slice/metadata.side=even"))[0] == "PASS"
    odd = floor(0.01, scope="slice/metadata.side=odd")
    assert ruling("px" * 30, odd) == (INSUFFICIENT, "no_observations")
