"""Early stopping on a suite of 2,000: its error, the calls that it saves and what it costs."""

from bisect import bisect_left
from functools import cache

import numpy as np
from common import PROMISED, ROUNDING, heading, paired_interval, percent, rate_interval, row
from scipy import stats

from pytest_oloproof.stats import Look, looks

SUITE = 2000
MOST_CALLS = {0.95: 100, 0.9: 220}  # by true rate, under a floor of 0.8


@cache
def deciding_counts(look, floor):
    """The fewest passes that escape FAIL at this look, and the fewest that PASS."""

    def interval(passes):
        return rate_interval(passes, look.units, confidence=1 - 0.05 * look.share)

    counts = range(look.units + 1)
    return (
        bisect_left(counts, floor, key=lambda passes: interval(passes).upper),
        bisect_left(counts, floor, key=lambda passes: interval(passes).lower),
    )


def run_floor(schedule, floor, rate):
    """Exactly: the mean calls, and the chances of PASS and of FAIL."""
    running, done, calls, passed, failed = np.ones(1), 0, 0.0, 0.0, 0.0
    for look in schedule:
        more, done = look.units - done, look.units
        calls += running.sum() * more
        running = np.convolve(running, stats.binom.pmf(range(more + 1), more, rate))
        low, high = deciding_counts(look, floor)
        passed, failed = passed + running[high:].sum(), failed + running[:low].sum()
        running[:low] = running[high:] = 0
    return calls, passed, failed


def run_margin(schedule, margin, chances, random):
    """One simulated run: its calls, whether it passed and whether it failed."""
    counts = np.zeros(3, dtype=int)
    for units, share in schedule:
        counts += random.multinomial(units - counts.sum(), chances)
        interval = cached_pairs(*counts[:2].tolist(), units, confidence=1 - 0.05 * share)
        if interval.lower >= -margin or interval.upper < -margin:
            break
    return units, interval.lower >= -margin, interval.upper < -margin


cached_pairs = cache(paired_interval)


def report(quick):
    schedule, at_the_end = looks(SUITE), [Look(SUITE, 1)]
    title = f"Early stopping, {SUITE} cases"
    heading(title, "Rule and truth", "Mean calls", "PASS %", "FAIL %", "PASS % without stopping")
    for rate in 0.95, 0.9, 0.85, 0.825, 0.8, 0.6:
        calls, *chances = run_floor(schedule, 0.8, rate)
        chances.append(run_floor(at_the_end, 0.8, rate)[1])
        row(f"floor 0.8, true rate {rate}", round(calls), *map(percent, chances))
        if calls > MOST_CALLS.get(rate, SUITE):
            yield f"early stopping makes {calls:.0f} calls at a true rate of {rate}"
    random, runs = np.random.default_rng(0), 100 if quick else 3000
    for name, chances in ("no change", (0.05, 0.05, 0.9)), ("5 points worse", (0.025, 0.075, 0.9)):
        (calls, *decided), (_, whole, _) = (
            np.mean([run_margin(plan, 0.05, chances, random) for _ in range(runs)], axis=0)
            for plan in (schedule, at_the_end)
        )
        row(f"margin 5, 10% flip, {name}", round(calls), *map(percent, [*decided, whole]))

    heading("Early stopping: the worst error at any floor, exactly", "Cases", "Looks", "Error %")
    floors = (0.5, 0.9) if quick else np.r_[0.02:1:0.02]
    for cases in (100, SUITE) if quick else (41, 100, 500, SUITE):
        worst = max(max(run_floor(looks(cases), floor, floor)[1:]) for floor in floors)
        row(cases, len(looks(cases)), percent(worst))
        if worst > PROMISED + ROUNDING:
            yield f"early stopping on {cases} cases errs {worst:.2%} of the time"
