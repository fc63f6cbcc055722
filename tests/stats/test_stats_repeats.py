"""Copies of a case or a group are one piece of evidence, weighted by their number."""

import math
from dataclasses import astuple
from functools import partial

import numpy as np
import pytest

from pytest_oloproof import stats
from pytest_oloproof.stats import Sample, mean_evidence, mean_interval

INTERVALS = {
    "mean": lambda new, old, **options: mean_interval(new, **options),
    "difference": stats.difference_interval,
    "quantile": lambda new, old, **options: stats.quantile_interval(new, 0.5, **options),
    "quantile difference": partial(stats.quantile_difference_interval, quantile=0.5),
}


def bounds(interval):
    return pytest.approx((interval.lower, interval.upper), abs=1e-7)


@pytest.mark.parametrize("kind", INTERVALS)
@pytest.mark.parametrize("weighting", ["case", "group"])
@pytest.mark.parametrize("grouped", [False, True])
def test_pasting_a_suite_eight_times_changes_nothing(kind, weighting, grouped):
    random = np.random.default_rng(0)
    new, old = random.random((2, 40, 2))
    new[3] = np.nan
    labels = random.integers(0, 25, 40) if grouped else np.arange(40)

    def interval(copies):
        groups = [(copy, label) for copy in range(copies) for label in labels]
        ours = Sample(np.tile(new, (copies, 1)), groups, repeats=np.tile(labels, copies))
        return INTERVALS[kind](ours, Sample(np.tile(old, (copies, 1))), weighting=weighting)

    assert astuple(interval(8)) == pytest.approx(astuple(interval(1)), abs=1e-7)
    assert interval(8).approximate == (grouped and weighting == "case")


def test_five_rows_pasted_eight_times_give_clopper_pearson_for_five():
    interval = mean_interval(Sample([1] * 40, repeats="abcde" * 8))
    assert interval.lower == pytest.approx(0.025 ** (1 / 5))
    assert (interval.units, interval.clusters, interval.approximate) == (5, None, False)


def test_copies_weigh_by_their_number():
    values, labels = [1, 1, 1, 0, 1, 0], ["a", "a", "a", "b", None, None]
    interval = mean_interval(Sample(values, repeats=labels))
    assert (interval.estimate, interval.units) == (4 / 6, 4)
    assert (interval.lower, interval.upper) == bounds(mean_interval(Sample(values, labels)))


def test_under_group_weighting_a_group_weighs_as_its_copies():
    sample = Sample([1, 1, 1, 1, 0, 0, 0], "aabbccc", repeats=[*"xxxx", None, None, None])
    interval = mean_interval(sample, weighting="group")
    assert (interval.estimate, interval.clusters, interval.approximate) == (2 / 3, 2, False)
    assert (interval.lower, interval.upper) == bounds(
        mean_interval(Sample([1, 1, 0], repeats="xxy"))
    )


def test_a_missing_copy_stays_at_its_worst():
    lost, failed, passed = (
        mean_interval(Sample([1, end, 1, 1, 0], repeats="aabcd")) for end in (math.nan, 0, 1)
    )
    assert (lost.lower, lost.upper, lost.estimate) == (failed.lower, passed.upper, 0.75)
    assert not lost.dropped_missing


@pytest.mark.parametrize("method", ["dirichlet", "betting"])
def test_an_early_look_allows_for_the_copies_that_have_yet_to_run(method):
    def lower(most):
        new = Sample([1] * 30, most_repeats=most)
        return stats.difference_interval(new, Sample([0] * 30), method=method).lower

    assert lower(20) < lower(2) < lower(1)


def test_advice_counts_distinct_cases():
    values = [1] * 45 + [0] * 5
    pasted = mean_evidence(Sample(values * 3, repeats=[*range(50)] * 3))
    assert pasted.units_to_decide(lambda interval: interval.lower >= 0.8) == 65
    assert pasted.units_for_power(lambda interval: interval.lower >= 0.8) == 118


def test_part_of_a_group_cannot_repeat():
    with pytest.raises(ValueError, match="repeats as a whole"):
        Sample([1, 1, 1], "aab", repeats="xyx")
