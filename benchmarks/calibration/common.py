"""What the parts of the calibration share."""

import numpy as np
from scipy import special, stats

from pytest_oloproof.stats import Sample, difference_interval, mean_interval

PROMISED = 0.025
ROUNDING = 1e-9


def misses(lower, upper, truth):
    """Whether each bound is wrong: a rule just past the truth would pass, on that side."""
    return (
        lower is not None and lower > truth + ROUNDING,
        upper is not None and upper < truth - ROUNDING,
    )


def rate_interval(passes, cases, **options):
    return mean_interval(Sample(np.arange(cases) < passes), **options)


def paired_interval(fixed, broken, cases, **options):
    rows = np.arange(cases)
    return difference_interval(Sample(rows < fixed), Sample(rows >= cases - broken), **options)


def normal_bounds(mean, variance_of_mean):
    reach = stats.norm.isf(PROMISED) * np.sqrt(np.maximum(variance_of_mean, 0))
    return mean - reach, mean + reach


def multinomial(outcomes, chances):
    """The chance of each row of counts in `outcomes`, for each row of `chances`."""
    ways = special.gammaln(outcomes.sum(1) + 1) - special.gammaln(outcomes + 1).sum(1)
    return np.exp(ways + np.einsum("tk,ok->to", np.log(np.maximum(chances, 1e-300)), outcomes))


def percent(chance):
    return f"{100 * chance:.1f}"


def heading(title, *columns):
    print(f"\n## {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
