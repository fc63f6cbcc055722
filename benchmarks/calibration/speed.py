"""What one interval costs, from arrays to bounds. Timings are shown and never judged."""

import math
import time
import timeit
from functools import partial

import numpy as np
from common import heading, row

from pytest_oloproof import stats

SIZES = 100, 10_000, 100_000


def calls(cases):
    random = np.random.default_rng(0)
    groups = np.repeat(range(cases), random.integers(1, 8, cases))[:cases]
    new, old = random.random((2, cases))
    classes = random.integers(0, 100, cases)
    sample, latency = stats.Sample, partial(stats.Sample, value_range=(0, math.inf))
    return {
        "pass rate": lambda: stats.mean_interval(sample(new < 0.8)),
        "paired pass/fail": lambda: stats.difference_interval(sample(new < 0.8), sample(old < 0.8)),
        "distinct scores": lambda: stats.mean_interval(sample(new)),
        "grouped paired scores": lambda: stats.difference_interval(
            sample(new, groups), sample(old)
        ),
        "`bootstrap`": lambda: stats.mean_interval(sample(new < 0.8, groups), method="bootstrap"),
        "grouped p95": lambda: stats.quantile_interval(latency(new, groups), 0.95),
        "grouped difference of p95": lambda: stats.quantile_difference_interval(
            latency(new, groups), latency(old), 0.95
        ),
        "ROC AUC": lambda: stats.roc_auc_evidence(sample(new), old < new).interval(),
        "grouped paired average precision": lambda: stats.average_precision_evidence(
            sample(new, groups), old < new, baseline=sample(new**2)
        ).interval(),
        "macro-F1 of 100 classes": lambda: stats.f1_evidence(
            sample(classes * (new < 0.9), value_range=(0, 99)), classes
        ).interval(),
    }


def report(quick):
    if not quick:
        heading("CPU milliseconds for one interval, best of 7", "Cases", *(f"{n:,}" for n in SIZES))
        columns = [calls(cases) for cases in SIZES]
        for name in columns[0]:
            seconds = [
                min(timeit.repeat(column[name], timer=time.process_time, number=1, repeat=7))
                for column in columns
            ]
            row(name, *(f"{1000 * each:.1f}" for each in seconds))
    return []
