"""Where case weighting fails: bad groups that are larger than any that the suite happens to hold.

Groups of 3 wholly pass or wholly fail, and a rare larger kind wholly fails. That leaves few
enough outcomes to weigh them all.
"""

from functools import cache

import numpy as np
from common import PROMISED, ROUNDING, heading, multinomial, percent, row

from pytest_oloproof.stats import Sample, mean_interval

USUAL = 3
RARE_SHARES = np.geomspace(0.001, 0.3, 200)
FAILING_SHARES = (0, 0.1, 0.3)


@cache
def lower_bound(good, bad, rare, size, weighting):
    groups = np.repeat(range(good + bad + rare), [USUAL] * (good + bad) + [size] * rare)
    return mean_interval(Sample(groups < good, groups), weighting=weighting).lower


def errors(groups, size, failing, weighting):
    """For each share of rare groups: the error, and its part in suites that hold such a group."""
    outcomes = np.array(
        [(groups - b - r, b, r) for b in range(groups + 1) for r in range(groups + 1 - b)]
    )
    usual = 1 - RARE_SHARES
    chances = np.c_[usual * (1 - failing), usual * failing, RARE_SHARES]
    weights = multinomial(outcomes, chances)
    likely = weights.max(0) > 1e-9
    lower = np.array([lower_bound(*each, size, weighting) for each in outcomes[likely].tolist()])
    rare_weight = size / USUAL if weighting == "case" else 1
    truths = chances[:, 0] / (usual + RARE_SHARES * rare_weight)
    wrong = weights[:, likely] * (lower > truths[:, None] + ROUNDING)
    return wrong.sum(1), wrong[:, outcomes[likely, 2] > 0].sum(1)


def report(quick):
    sizes = (3, 12) if quick else (3, 4, 6, 12, 30)
    title = "Blind spot: the worst error in percent, by the size of the rare bad groups"
    heading(title, "Groups", "Usual groups that fail", *sizes, "any, if one is seen", "by group")
    for groups in (36,) if quick else (20, 36, 100):
        for failing in FAILING_SHARES:
            by_case = {size: errors(groups, size, failing, "case") for size in sizes}
            seen = max(part.max() for _, part in by_case.values())
            by_group = errors(groups, sizes[-1], failing, "group")[0].max()
            worst = [whole.max() for whole, _ in by_case.values()]
            row(groups, f"{failing:.0%}", *map(percent, [*worst, seen, by_group]))
            if max(worst[0], seen, by_group) > PROMISED + ROUNDING:
                yield f"{groups} groups, {failing:.0%} failing: an error outside the blind spot"
