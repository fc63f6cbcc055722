"""The Dirichlet bound of Gaffke (2005) and Learned-Miller and Thomas (arXiv:1905.06208).

Give each unit, and one added unit that is as bad and as large as can be, an independent Exp(1)
weight. The bound is the value that the weighted mean falls under with the chance `error`.
"""

import math

import numpy as np

from .numerics import Floats, condense, logistic, solve

# The trapezoid rule after t = sinh u, which reaches far into a slow tail with few points.
_HEIGHTS = np.sinh(np.arange(224) / 16)
_WIDTHS = np.cosh(np.arange(224) / 16) / 16 * np.where(_HEIGHTS == 0, 0.5, 1)


def lower_bound(
    values: Floats, sizes: Floats, counts: Floats, error: float, largest: float
) -> float:
    """The bound on the size-weighted mean of values that lie in [0, 1] and reach 1."""
    weights = counts * sizes
    total = float(weights.sum()) + largest
    mean = float((weights * values).sum()) / total
    squares = float((weights * sizes * (values - mean) ** 2).sum()) + (largest * mean) ** 2
    step = math.sqrt(squares) / total / (mean * (1 - mean))
    two_valued = len(values) <= 2 and values[0] in (0, 1) and sizes.min() == largest
    passes, failures = mean * total / largest, (1 - mean) * total / largest

    def excess(log_odds: float) -> float:
        bound = logistic(log_odds)
        if two_valued:
            return surprise(error, _log_beta_cdf(bound, passes, failures))
        return surprise(error, log_chance((values - bound) * sizes, counts, -bound * largest))

    start = math.log(mean / (1 - mean)) - rough_deviate(error) * step
    return logistic(solve(excess, start, step, -60, 36))


def surprise(error: float, log_chance: float) -> float:
    """How far a chance is above `error`, on a scale close to that of standard deviations."""
    return math.sqrt(-2 * math.log(error)) - math.sqrt(-2 * min(log_chance, 0))


def rough_deviate(error: float) -> float:
    """About the normal deviate with this tail: a start for the root finder."""
    return math.sqrt(-2 * math.log(error)) - 0.75


def log_chance(terms: Floats, counts: Floats, worst: float) -> float:
    """log P(Σ E·term ≤ 0), each term taken `count` times, and the most negative, `worst`, once.

    It inverts the moment generating function along a vertical line through the saddle point,
    where the integrand starts as a smooth bump.
    """
    if terms.max() <= 0:
        return 0.0
    terms, counts = condense(terms, counts)
    ratios, counts = np.concatenate((terms / worst, [1.0])), np.concatenate((counts, [1.0]))
    saddle, width = _saddle_point(ratios, counts)
    slopes = np.multiply.outer(ratios / (1 - ratios * saddle), _HEIGHTS * width)
    pole = _HEIGHTS * (width / saddle)
    # einsum keeps these small products away from the threads of BLAS.
    decay = np.einsum("j,jt->t", counts, np.log1p(slopes * slopes)) + np.log1p(pole * pole)
    phase = np.einsum("j,jt->t", counts, np.arctan(slopes)) - np.arctan(pole)
    # Waves too short for the grid cancel in truth. Fade them out before they alias.
    decay[1:-1] += ((phase[2:] - phase[:-2]) / 6) ** 8
    area = float((np.exp(-decay / 2) * np.cos(phase) * _WIDTHS).sum()) * width / (math.pi * saddle)
    return math.log(area) - float((counts * np.log1p(-ratios * saddle)).sum())


def _saddle_point(ratios: Floats, counts: Floats) -> tuple[float, float]:
    """Roughly where −Σ count·log(1 − ratio·x) − log x is least in (0, 1), and its width there."""
    low, high = 0.0, 1.0
    drift, spread = float((counts * ratios).sum()), float((counts * ratios * ratios).sum())
    x = min((math.sqrt(drift * drift + 4 * spread) - drift) / (2 * spread), 0.75)
    while True:
        pulls = ratios / (1 - ratios * x)
        forces = counts * pulls
        slope = float(forces.sum()) - 1 / x
        width = (float((forces * pulls).sum()) + 1 / (x * x)) ** -0.5
        if abs(slope) * width < 0.2:
            return x, width
        low, high = (x, high) if slope < 0 else (low, x)
        x -= slope * width * width
        if not low < x < high:
            x = (low + high) / 2


def _log_beta_cdf(x: float, a: float, b: float) -> float:
    """log P(Beta(a, b) ≤ x): the same chance for two values, in a fraction of the time.

    It is the incomplete beta function's continued fraction, summed by Lentz's method.
    """
    if x > (a + 1) / (a + b + 2) + 1e-12:  # the margin keeps the mirror from mirroring back
        return math.log1p(-min(math.exp(_log_beta_cdf(1 - x, b, a)), 1 - 1e-16))
    numerator, denominator = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    fraction, change, m = denominator, 0.0, 0
    while abs(change - 1) > 1e-13:
        m += 1
        n = a + 2 * m
        for term in m * (b - m) * x / ((n - 1) * n), -(a + m) * (a + b + m) * x / (n * (n + 1)):
            numerator, denominator = 1 + term / numerator, 1 / (1 + term * denominator)
            change = numerator * denominator
            fraction *= change
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return a * math.log(x) + b * math.log1p(-x) - log_beta + math.log(fraction / a)
