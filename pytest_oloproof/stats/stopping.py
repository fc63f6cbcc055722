"""When a run may stop early, and what share of alpha each look spends.

The shares sum to 1, so by Bonferroni's inequality all the looks together err at most alpha.
"""

from typing import NamedTuple

_FEWEST_UNITS = 30
_GROWTH = 1.35  # closer looks overshoot less, but each gets a thinner share
_INTERIM_SHARE = 0.3


class Look(NamedTuple):
    """A decision on the first `units` units, at the confidence 1 − α·`share`."""

    units: int
    share: float


def looks(units: int) -> tuple[Look, ...]:
    """The looks at a suite, in rising order. The last sees every unit; the shares sum to 1."""
    if units < 0:
        raise ValueError(f"a suite cannot have {units} units")
    sizes: list[int] = []
    size = units / _GROWTH
    while size >= _FEWEST_UNITS:
        sizes.insert(0, round(size))
        size /= _GROWTH
    interim = [Look(size, _INTERIM_SHARE / len(sizes)) for size in sizes]
    return (*interim, Look(units, 1 - sum(look.share for look in interim)))
