"""Intervals that were worked out elsewhere, at 95%."""

import csv
import math
from collections import defaultdict

import numpy as np
import pytest

from pytest_oloproof.stats import Sample, difference_evidence, difference_interval, mean_interval

THREES = np.arange(108) // 3


def passing(passes, cases):
    return [1] * passes + [0] * (cases - passes)


def bounds(interval):
    return interval.lower, interval.upper


def exactly(lower, upper):
    return pytest.approx((lower, upper), abs=5.1e-7)


def shown(interval):
    """In percent and rounded outward, as the `oloproof` tool prints them."""
    return math.floor(interval.lower * 1000) / 10, math.ceil(interval.upper * 1000) / 10


@pytest.mark.parametrize(
    ("values", "lower", "upper"),
    [
        (passing(13, 18), 0.465198, 0.903051),
        (passing(17, 18), 0.727056, 0.998594),
        (passing(18, 18), 0.814698, 1),
        (passing(90, 108), 0.749444, 0.898127),
        ([*passing(13, 18), math.nan, math.nan], 0.407811, 0.913429),
        ([0.2, 0.4, 0.5, 0.7, 0.7, 0.8, 0.9, 0.9, 1, 1], 0.449772, 0.865781),
    ],
)
def test_plain_cases(values, lower, upper):
    interval = mean_interval(Sample(values))
    assert bounds(interval) == exactly(lower, upper)
    assert interval.estimate == pytest.approx(np.nanmean(values))
    assert (interval.approximate, interval.units, interval.clusters) == (False, len(values), None)


def test_six_of_36_groups_wholly_failed():
    sample = Sample(passing(90, 108), THREES)
    assert bounds(mean_interval(sample)) == exactly(0.671884, 0.936280)
    assert shown(mean_interval(sample, method="bootstrap")) == (65.2, 94.6)


def test_the_same_with_a_passing_group_errored():
    sample = Sample([math.nan] * 3 + passing(87, 105), THREES)
    by_case, by_group = mean_interval(sample), mean_interval(sample, weighting="group")
    assert bounds(by_case) == exactly(0.663502, 0.934378)
    assert bounds(by_group) == exactly(0.639752, 0.936280)
    assert shown(mean_interval(sample, method="bootstrap")) == (64.3, 94.5)
    assert (by_case.approximate, by_case.dropped_missing, by_case.clusters) == (True, True, 35)
    assert (by_group.approximate, by_group.dropped_missing, by_group.clusters) == (False, False, 36)


def test_one_failed_turn():
    sample = Sample(passing(107, 108), THREES)
    assert bounds(mean_interval(sample)) == exactly(0.892498, 0.999766)
    assert bounds(mean_interval(sample, method="bootstrap")) == (0, 1)


def test_no_failed_turn():
    interval = mean_interval(Sample(passing(108, 108), THREES), method="bootstrap")
    assert shown(interval) == (90.2, 100)


def test_unequal_groups():
    groups = [(1, 1), (2, 2), (2, 3), (3, 3), (0, 2), (4, 4), (4, 5), (1, 1), (5, 5), (2, 4)] * 2
    values = [value for group in groups for value in passing(*group)]
    sample = Sample(values, np.repeat(range(20), [size for _, size in groups]))
    assert bounds(mean_interval(sample)) == exactly(0.564453, 0.910268)
    assert bounds(mean_interval(sample, weighting="group")) == exactly(0.593946, 0.913555)


def test_four_of_18_pairs_fixed():
    pair = Sample(passing(17, 18)), Sample(passing(13, 18))
    assert bounds(difference_interval(*pair)) == exactly(-0.049631, 0.476373)
    betting = difference_evidence(*pair, method="betting")
    assert shown(betting.interval()) == (-12.9, 57.0)
    assert betting.units_to_decide(lambda interval: interval.lower >= -0.1) == 18 + 3


def test_no_pair_changed():
    same = Sample(passing(13, 18))
    assert bounds(difference_interval(same, same)) == exactly(-0.185302, 0.185302)
    assert shown(difference_interval(same, same, method="betting")) == (-25.8, 25.8)


def test_six_of_36_paired_groups_fixed():
    pair = Sample(passing(108, 108), THREES), Sample(passing(90, 108), THREES)
    assert bounds(difference_interval(*pair)) == exactly(0.013142, 0.328116)


def replicates(path):
    scores, groups = defaultdict(list), {}
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            scores[row["id"]].append(float(row["score"]))
            groups[row["id"]] = row["group_id"]
    return Sample(list(scores.values()), groups.values())


def test_tau_bench(public_data):
    interval = mean_interval(replicates(public_data / "replicates/taubench_airline.csv"))
    assert interval.estimate == pytest.approx(0.42)
    assert bounds(interval) == exactly(0.315231, 0.534474)
    assert (interval.approximate, interval.units, interval.clusters) == (False, 50, None)


@pytest.mark.parametrize("weighting", ["case", "group"])
def test_cruxeval(public_data, weighting):
    sample = replicates(public_data / "replicates/cruxeval_replicates.csv")
    interval = mean_interval(sample, weighting=weighting)
    assert interval.estimate == pytest.approx(0.350812, abs=1e-6)
    assert bounds(interval) == exactly(0.327277, 0.375186)
    assert interval.clusters == 800
    assert bounds(mean_interval(Sample(sample.values.ravel()))) == pytest.approx(
        (0.343, 0.358), abs=5e-4
    )
