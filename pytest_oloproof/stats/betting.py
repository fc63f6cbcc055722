"""The betting bound: a mean is ruled out once bets against it have multiplied their capital.

Fair bets reach 1 / alpha times their capital with a probability of at most alpha.

Reference: Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting",
arXiv:2010.09686.
"""

import math

import numpy as np

from .numerics import Floats, expit, find_root

_STAKES = np.arange(1, 21)[:, None] / 21


def lower_bound(
    values: Floats, sizes: Floats, counts: Floats, alpha: float, largest: float
) -> float:
    """The largest mean at which the stakes' average wealth reaches 1 / alpha."""
    stakes = _STAKES * (sizes / largest)

    def shortfall(log_odds: float) -> float:
        log_wealth = (counts * np.log1p(stakes * (values / expit(log_odds) - 1))).sum(1)
        best = float(log_wealth.max())
        return -math.log(alpha) - best - math.log(np.exp(log_wealth - best).mean())

    total = float(counts.sum()) + 1
    mean = float((counts * values).sum()) / total
    step = (total * mean * (1 - mean)) ** -0.5
    return expit(find_root(shortfall, math.log(mean / (1 - mean)) - 3 * step, step / 3, -60, 36))
