"""Populations with a known truth, each chosen to be hard for an interval."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from common import normal_bounds
from scipy import stats

from pytest_oloproof.stats import (
    Sample,
    difference_interval,
    looks,
    mean_interval,
    quantile_difference_interval,
    quantile_interval,
)

LATENCY = (0, math.inf)
CASES, GROUPS = (10, 30, 200), (10, 20, 50, 200)


class Population(NamedTuple):
    name: str
    sizes: tuple[int, ...]
    draw: Callable  # (random, units) -> the samples that an interval takes
    methods: dict[str, tuple[Callable, float]]  # column -> (samples -> bounds, the truth)


def bounds_of(interval_of, *arguments, **options):
    def bounds(*samples):
        interval = interval_of(*samples, *arguments, **options)
        return interval.lower, interval.upper

    return bounds


def normal(sample, baseline=None):
    """The usual mean ± 1.96 standard errors: cluster-robust, and without the missing values."""
    table = sample.values if baseline is None else sample.values - baseline.values
    rows = np.arange(len(table)) if sample.groups is None else sample.groups
    sizes = np.bincount(rows, (~np.isnan(table)).sum(1))
    totals, units = np.bincount(rows, np.nansum(table, 1)), np.count_nonzero(sizes)
    if units < 2:
        return None, None
    mean = totals.sum() / sizes.sum()
    variance = ((totals - mean * sizes) ** 2).sum() / sizes.sum() ** 2 * units / (units - 1)
    return normal_bounds(mean, variance)


def scores(name, truth, draw):
    methods = {"exact": (bounds_of(mean_interval), truth), "normal": (normal, truth)}
    return Population(name, CASES, lambda random, n: [Sample(draw(random, n))], methods)


def draw_groups(kinds, random, groups):
    """Each case's group, and that group's level, from kinds of (share, size, level)."""
    shares, sizes, levels = map(np.array, zip(*kinds, strict=True))
    kind = random.choice(len(kinds), groups, p=shares)
    return np.repeat(range(groups), sizes[kind]), np.repeat(levels[kind], sizes[kind])


def weighted_methods(kinds, interval_of):
    shares, sizes, levels = np.transpose(kinds)
    by_case = np.average(levels, weights=shares * sizes)
    return {
        "exact": (bounds_of(interval_of, weighting="group"), np.average(levels, weights=shares)),
        "by case": (bounds_of(interval_of), by_case),
        "normal": (normal, by_case),
    }


def grouped(name, kinds, replicates=1):
    """Groups whose level is their pass rate."""

    def draw(random, n):
        groups, rates = draw_groups(kinds, random, n)
        return [Sample(random.random((len(rates), replicates)) < rates[:, None], groups)]

    methods = weighted_methods(kinds, mean_interval)
    if replicates == 1:
        methods["bootstrap"] = bounds_of(mean_interval, method="bootstrap"), methods["by case"][1]
    return Population(name, GROUPS, draw, methods)


def paired_groups(name, kinds):
    """Groups whose level is the share of cases fixed or, if it is negative, broken."""

    def draw(random, n):
        groups, levels = draw_groups(kinds, random, n)
        changed = random.random(len(levels)) < abs(levels)
        return Sample(changed & (levels > 0), groups), Sample(changed & (levels < 0), groups)

    methods = weighted_methods(kinds, difference_interval)
    return Population(name, GROUPS, draw, methods)


def repeated(name, kinds, group_size=1):
    """Cases, or groups, whose size is their number of copies. Every copy gets the same result."""

    def draw(random, n):
        repeats, rates = draw_groups(kinds, random, n)
        passed = random.random((n, group_size))[repeats] < rates[:, None]
        groups = np.repeat(range(len(repeats)), group_size)
        return [Sample(passed.ravel(), groups, repeats=np.repeat(repeats, group_size))]

    return Population(name, GROUPS, draw, methods_for_repeats(kinds, mean_interval))


def paired_repeats(name, kinds):
    """Repeated cases whose level is the chance of being fixed or, if it is negative, broken."""

    def draw(random, n):
        repeats, levels = draw_groups(kinds, random, n)
        changed = random.random(n)[repeats] < abs(levels)
        return Sample(changed & (levels > 0), repeats=repeats), Sample(changed & (levels < 0))

    return Population(name, GROUPS, draw, methods_for_repeats(kinds, difference_interval))


def methods_for_repeats(kinds, interval_of):
    """The truth is the mean over rows. The normal interval takes every copy for new evidence."""
    truth = weighted_methods(kinds, interval_of)["by case"][1]
    return {"exact": (bounds_of(interval_of, weighting="group"), truth), "normal": (normal, truth)}


def repeated_latencies(random, cases):
    repeats = np.repeat(range(cases), random.choice([1, 2, 6], cases))
    return [Sample(random.lognormal(size=cases)[repeats], value_range=LATENCY, repeats=repeats)]


def hidden_failures(random, cases):
    passed = random.random(cases) < 0.8
    return np.where(~passed & (random.random(cases) < 0.3), np.nan, passed)


def replicated(random, cases):
    return random.random((cases, 4)) < random.beta(0.8, 0.2, (cases, 1))


def paired_scores(random, cases):
    old = random.uniform(0.9, 0.98, cases)
    return Sample(np.where(random.random(cases) < 0.1, 0, old + 0.02)), Sample(old)


def latencies(name, quantile, truth, draw):
    methods = {"exact": (bounds_of(quantile_interval, quantile), truth)}
    return Population(
        name, (30, 100, 300), lambda *given: [Sample(draw(*given), value_range=LATENCY)], methods
    )


def grouped_latencies(random, groups):
    """A group shares most of its log-normal latency, whatever its size."""
    labels = np.repeat(range(groups), random.choice([1, 2, 6], groups))
    noise = 0.8 * random.normal(size=groups)[labels] + 0.6 * random.normal(size=len(labels))
    return [Sample(np.exp(noise), labels, value_range=LATENCY)]


def opposed_latencies(random, cases):
    """The candidate is slow where the baseline is fast: the worst pairing for a difference."""
    noise = random.normal(size=cases)
    return Sample(2 * np.exp(noise), value_range=LATENCY), Sample(
        np.exp(-noise), None, None, LATENCY
    )


def at_every_look(interval_of, **options):
    """The tightest bounds of any look, which miss at least as often as the first to decide."""

    def bounds(*samples):
        rows = np.arange(len(samples[0].values))
        groups, repeats = samples[0].groups, samples[0].repeats
        labels = next(each for each in (repeats, groups, rows) if each is not None)
        _, unit, sizes = np.unique(labels, return_inverse=True, return_counts=True)

        def first(units, side):
            ran = unit < units
            if repeats is not None:
                return Sample(side.values[ran], repeats=unit[ran], most_repeats=sizes.max())
            return Sample(side.values[ran], unit[ran], largest_group=sizes.max())

        intervals = [
            interval_of(
                *(first(units, side) for side in samples), confidence=1 - 0.05 * share, **options
            )
            for units, share in looks(len(sizes))
        ]
        return max(each.lower for each in intervals), min(each.upper for each in intervals)

    return bounds


def stopped_early(population, interval_of):
    methods = {
        column: (at_every_look(interval_of, weighting=weighting), population.methods[column][1])
        for column, weighting in {"exact": "group", "by case": "case"}.items()
        if column in population.methods
    }
    name = f"stopped early: {population.name}"
    return population._replace(name=name, sizes=(150,), methods=methods)


P90 = math.exp(stats.norm.ppf(0.9))
SKEWED = scores("skewed scores", 0.9, lambda random, n: random.beta(1.8, 0.2, n))
LARGE_DO_WORSE = grouped(
    "groups of 1 to 8, the larger doing worse",
    [(0.3, 1, 0.98), (0.3, 2, 0.9), (0.2, 4, 0.7), (0.2, 8, 0.4)],
)
PAIRED_SCORES = Population(
    "paired scores: small gains, rare collapses",
    CASES,
    paired_scores,
    {"exact": (bounds_of(difference_interval), -0.076), "normal": (normal, -0.076)},
)
COMMON_DO_WORSE = [(0.6, 1, 0.95), (0.25, 2, 0.9), (0.15, 8, 0.5)]
REPEATED = repeated("1 to 8 copies of a case, the commoner doing worse", COMMON_DO_WORSE)
POPULATIONS = [
    SKEWED,
    scores("scores of 0 or 0.9", 0.72, lambda random, n: 0.9 * (random.random(n) < 0.8)),
    scores("scores of 0.3 or 1", 0.93, lambda random, n: 0.3 + 0.7 * (random.random(n) < 0.9)),
    scores(
        "scores of 0, 0.5 or 1", 0.8, lambda r, n: r.choice([0, 0.5, 1], n, p=[0.15, 0.1, 0.75])
    ),
    scores("4 replicates of each case", 0.8, replicated),
    scores("30% of failures go missing", 0.8, hidden_failures),
    PAIRED_SCORES,
    grouped("groups of 5, some weak", [(0.7, 5, 0.95), (0.3, 5, 0.5)]),
    grouped("groups of 10, 5% wholly bad", [(0.95, 10, 0.97), (0.05, 10, 0)]),
    grouped(
        "groups of 1 to 50, all-or-nothing",
        [
            (share * part, size, rate)
            for share, size in [(0.5, 1), (0.3, 3), (0.15, 10), (0.05, 50)]
            for part, rate in [(0.8, 1), (0.2, 0)]
        ],
    ),
    LARGE_DO_WORSE,
    grouped("groups of 2 or 4, with 3 replicates", [(0.6, 2, 0.95), (0.4, 4, 0.6)], replicates=3),
    paired_groups("paired groups, the larger broken", [(0.7, 2, 0.1), (0.2, 4, 0), (0.1, 6, -1)]),
    repeated("8 copies of every case", [(1, 8, 0.8)]),
    REPEATED,
    repeated("1 to 8 copies of a group of 3", COMMON_DO_WORSE, group_size=3),
    paired_repeats("paired copies, the commoner broken", [(0.7, 1, 0.1), (0.3, 6, -0.3)]),
    Population(
        "p90 of repeated latency",
        GROUPS,
        repeated_latencies,
        {"exact": (bounds_of(quantile_interval, 0.9), P90)},
    ),
    latencies("p90 of latency", 0.9, P90, lambda random, n: random.lognormal(size=n)),
    latencies(
        "p90 with ties", 0.9, 3, lambda r, n: r.choice([1, 3, 9], n, p=[0.899, 0.002, 0.099])
    ),
    Population(
        "p90 of grouped latency",
        GROUPS,
        grouped_latencies,
        {
            "exact": (bounds_of(quantile_interval, 0.9, weighting="group"), P90),
            "by case": (bounds_of(quantile_interval, 0.9), P90),
        },
    ),
    Population(
        "difference of medians",
        CASES,
        opposed_latencies,
        {"exact": (bounds_of(quantile_difference_interval, 0.5), 1)},
    ),
    stopped_early(SKEWED, mean_interval),
    stopped_early(PAIRED_SCORES, difference_interval),
    stopped_early(LARGE_DO_WORSE, mean_interval),
    stopped_early(REPEATED, mean_interval),
    stopped_early(
        grouped("groups of 3, 3% have 30 and fail", [(0.97, 3, 0.98), (0.03, 30, 0)]), mean_interval
    ),
]
