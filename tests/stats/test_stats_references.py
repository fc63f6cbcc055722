"""The numerical work, against scipy and against slow, plain versions of the same methods."""

import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import optimize, special, stats

from pytest_oloproof.stats import (
    Sample,
    difference_interval,
    dirichlet,
    mean_interval,
    numerics,
    quantile_difference_interval,
    quantile_interval,
)

LATENCY = (0, math.inf)
COUNTS = [(k, n) for n in (1, 2, 18, 1000, 10**6) for k in sorted({1, n // 2, n - 1, n} - {0})]


@pytest.mark.parametrize("confidence", [0.5, 0.95, 0.999999])
@pytest.mark.parametrize(("passes", "cases"), COUNTS)
def test_pass_rates_get_clopper_pearson(passes, cases, confidence):
    interval = mean_interval(Sample(np.arange(cases) < passes), confidence=confidence)
    expected = stats.binomtest(passes, cases).proportion_ci(confidence)
    assert (interval.lower, interval.upper) == pytest.approx(tuple(expected), abs=1e-8)


@pytest.mark.parametrize("error", [0.25, 0.025, 1e-6])
@pytest.mark.parametrize(("passes", "cases"), COUNTS)
def test_the_integral_gives_the_beta_tail(passes, cases, error):
    bound = stats.beta.ppf(error, passes, cases - passes + 1)
    terms, counts = np.array([0, 1]) - bound, np.array([cases - passes, passes], dtype=float)
    assert math.exp(dirichlet.log_tail(terms, counts, -bound)) == pytest.approx(error, rel=1e-5)


def test_the_bound_is_the_quantile_of_random_weightings():
    random = np.random.default_rng(0)
    sizes = random.integers(1, 9, 90)
    groups = np.repeat(range(90), sizes)
    scores = random.beta(3, 1, len(groups)) * random.random(90)[groups]
    interval = mean_interval(Sample(scores, groups))
    weights = random.exponential(size=(100_000, 91))
    for bound, end in (interval.lower, 0), (interval.upper, 1):
        terms = np.r_[np.bincount(groups, scores) - bound * sizes, (end - bound) * sizes.max()]
        beyond = np.mean(np.sign((weights * terms).sum(1)) == np.sign(end - bound))
        assert beyond == pytest.approx(0.025, abs=0.002)


@pytest.mark.parametrize("shape", [(1, 1), (0.2, 20), (200, 0.2)])
def test_condensing_many_values_leaves_the_bounds_alone(shape, monkeypatch):
    sample = Sample(np.random.default_rng(1).beta(*shape, 500))
    condensed = mean_interval(sample)
    monkeypatch.setattr(numerics, "_BINS", 500)
    whole = mean_interval(sample)
    assert (condensed.lower, condensed.upper) == pytest.approx((whole.lower, whole.upper), abs=1e-9)


def test_betting_follows_its_definition():
    new, old = np.random.default_rng(2).random((2, 400))
    stakes, scaled = np.arange(1, 21)[:, None] / 21, (new - old + 1) / 2

    def surplus(mean):
        return special.logsumexp(np.log(1 - stakes + stakes * scaled / mean).sum(1)) - np.log(800)

    interval = difference_interval(Sample(new), Sample(old), method="betting")
    assert interval.lower == pytest.approx(2 * optimize.brentq(surplus, 0.01, 1) - 1, abs=1e-7)


@pytest.mark.parametrize("groups", [30, 701])
def test_the_bootstrap_agrees_with_plain_resampling(groups):
    random = np.random.default_rng(3)
    sizes = random.integers(1, 9, groups)
    labels = np.repeat(range(groups), sizes)
    values = random.random(len(labels)) < random.beta(3, 1, groups)[labels]
    passes = np.bincount(labels, values)

    def studied(rows):
        rate = passes[rows].sum(-1, keepdims=True) / sizes[rows].sum(-1, keepdims=True)
        spread = np.linalg.norm(passes[rows] - rate * sizes[rows], axis=-1)
        return rate[..., 0], spread / sizes[rows].sum(-1)

    rate, error = studied(np.arange(groups))
    rates, errors = studied(random.integers(groups, size=(10_000, groups)))
    expected = rate - error * np.quantile((rates - rate) / errors, [0.975, 0.025])
    interval = mean_interval(Sample(values, labels), method="bootstrap")
    assert [interval.lower, interval.upper] == pytest.approx(expected, abs=0.15 * error)


def order_statistics(values, quantile, error):
    padded = [0, *sorted(values), None]
    below = stats.binom.cdf(np.arange(len(values) + 1), len(values), quantile)
    return padded[np.argmax(below >= error)], padded[np.argmax(below > 1 - error) + 1]


@pytest.mark.parametrize("quantile", [0.05, 0.5, 0.95, 0.999])
@pytest.mark.parametrize("decimals", [0, 9])
def test_plain_quantiles_get_order_statistics(quantile, decimals):
    for cases in [*range(1, 80), 500, 3687, 3688, 20_000]:
        values = np.random.default_rng(cases).lognormal(1, 1, cases).round(decimals)
        interval = quantile_interval(Sample(values, value_range=LATENCY), quantile)
        assert (interval.lower, interval.upper) == order_statistics(values, quantile, 0.025)
        rank = math.ceil(round(quantile * cases, 9))
        assert interval.estimate == np.sort(values)[rank - 1]


@pytest.mark.parametrize("weighting", ["case", "group"])
def test_grouped_quantiles_invert_the_interval_of_a_share(weighting):
    random = np.random.default_rng(4)
    groups = random.integers(25, size=80)
    values = (random.lognormal(size=(80, 2)) + random.random(25)[groups, None]).round(1)
    interval = quantile_interval(Sample(values, groups, None, LATENCY), 0.7, weighting=weighting)
    shares = {
        value: mean_interval(Sample(values <= value, groups), weighting=weighting)
        for value in set(values.flat)
    }
    assert interval.lower == min(value for value, share in shares.items() if share.upper >= 0.7)
    assert interval.upper == min(value for value, share in shares.items() if share.lower >= 0.7)
    assert interval.estimate == min(v for v, share in shares.items() if share.estimate >= 0.7)


def test_a_difference_of_quantiles_splits_the_error():
    new, old = np.random.default_rng(5).lognormal(size=(2, 200))
    interval = quantile_difference_interval(
        Sample(new, value_range=LATENCY), Sample(old, value_range=LATENCY), 0.9
    )
    ours, theirs = order_statistics(new, 0.9, 0.0125), order_statistics(old, 0.9, 0.0125)
    assert (interval.lower, interval.upper) == (ours[0] - theirs[1], ours[1] - theirs[0])
    assert interval.estimate == np.sort(new)[179] - np.sort(old)[179]


def test_intervals_import_nothing_heavy():
    script = """
import sys, numpy.typing
before = set(sys.modules)
from pytest_oloproof.stats import *
sample = Sample(numpy.linspace(0, 1, 300), [row // 2 for row in range(300)])
mean_evidence(sample).units_to_decide(lambda interval: interval.lower > 0.49)
difference_interval(sample, sample), quantile_interval(sample, 0.5)
print(*set(sys.modules) - before)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "pytest_oloproof.stats" in loaded
    assert not [name for name in loaded if name.startswith(("numpy", "scipy", "statistics"))]
