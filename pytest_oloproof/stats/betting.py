"""The betting bound: a mean is ruled out once bets against it have won too much to be luck."""

import math

import numpy as np

from .numerics import Floats, logistic, solve

_STAKES = np.arange(1, 21)[:, None] / 21


def lower_bound(
    values: Floats, sizes: Floats, counts: Floats, error: float, largest: float
) -> float:
    """The largest mean at which the stakes' average wealth reaches 1 / error."""
    stakes = _STAKES * (sizes / largest)

    def shortfall(log_odds: float) -> float:
        wealth = (counts * np.log1p(stakes * (values / logistic(log_odds) - 1))).sum(1)
        best = float(wealth.max())
        return -math.log(error) - best - math.log(np.exp(wealth - best).mean())

    total = float(counts.sum()) + 1
    mean = float((counts * values).sum()) / total
    step = (total * mean * (1 - mean)) ** -0.5
    return logistic(solve(shortfall, math.log(mean / (1 - mean)) - 3 * step, step / 3, -60, 36))
