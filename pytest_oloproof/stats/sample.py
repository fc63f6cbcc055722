"""What was measured, and how its cases form independent units."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .numerics import Codes, Flags, Floats

Weighting = Literal["case", "group"]


class UnsupportedStructure(ValueError):
    """The chosen method cannot model the way in which these cases depend on each other."""


@dataclass(frozen=True, slots=True, init=False, eq=False)
class Sample:
    """One metric's values: a row for each case and, optionally, a column for each replicate.

    NaN is missing. `groups` labels each case, and a case labelled None stands alone. `pending`
    marks the values that await review, and `excluded` those that count for nothing.
    `largest_group` is the size of a group known to exist beyond these rows, such as in the part
    of a suite that has yet to run. Case weighting allows for a group that large being all bad.
    """

    values: Floats
    groups: Codes | None
    pending: Flags
    value_range: tuple[float, float]
    excluded: Flags
    largest_group: int

    def __init__(
        self,
        values: ArrayLike,
        groups: Iterable[Hashable] | None = None,
        pending: ArrayLike | None = None,
        value_range: tuple[float, float] = (0, 1),
        excluded: ArrayLike | None = None,
        largest_group: int = 1,
    ) -> None:
        table = np.array(values, dtype=np.float64)
        if table.ndim not in (1, 2) or 0 in table.shape[1:]:
            raise ValueError(f"values must be (cases,) or (cases, replicates), not {table.shape}")
        least, most = map(float, value_range)
        if not least < most:
            raise ValueError(f"value_range must run from low to high, not {value_range}")
        left_out = _mask("excluded", excluded, table)
        waiting = _mask("pending", pending, table) & ~left_out
        table[left_out | waiting] = np.nan
        strays = table[(table < least) | (table > most) | np.isinf(table)]
        if strays.size:
            raise ValueError(f"the value {strays[0]} is outside the range [{least:g}, {most:g}]")
        for name, array in ("values", table), ("pending", waiting), ("excluded", left_out):
            array.flags.writeable = False
            object.__setattr__(self, name, array if array.ndim == 2 else array[:, None])
        object.__setattr__(self, "groups", None if groups is None else _codes(groups, len(table)))
        object.__setattr__(self, "value_range", (least, most))
        object.__setattr__(self, "largest_group", largest_group)

    @property
    def observed(self) -> Flags:
        return ~np.isnan(self.values)

    @property
    def missing(self) -> Flags:
        return np.isnan(self.values) & ~self.pending & ~self.excluded

    def filled(self, unknown: float) -> Floats:
        """The values, with `unknown` wherever there is no observation."""
        return np.where(np.isnan(self.values), unknown, self.values)


def _mask(name: str, given: ArrayLike | None, table: Floats) -> Flags:
    mask = np.zeros(table.shape, dtype=bool) if given is None else np.array(given, dtype=bool)
    if mask.shape != table.shape:
        raise ValueError(f"{name} has the shape {mask.shape}, but values has {table.shape}")
    return mask


def _codes(groups: Iterable[Hashable], cases: int) -> Codes:
    labels = groups.tolist() if isinstance(groups, np.ndarray) else list(groups)
    if len(labels) != cases:
        raise ValueError(f"there are {len(labels)} group labels for {cases} cases")
    first_row: dict[Hashable, int] = {}
    try:
        codes = [
            row if label is None else first_row.setdefault(label, row)
            for row, label in enumerate(labels)
        ]
    except TypeError as error:
        raise ValueError(f"each case needs one hashable group label: {error}") from error
    return np.array(codes, dtype=np.intp)


def paired(candidate: Sample, baseline: Sample) -> tuple[Sample, Sample]:
    """Both sides in the candidate's groups, where a case that either lacks is lacking in both."""
    if len(candidate.values) != len(baseline.values):
        sizes = f"{len(candidate.values)} and {len(baseline.values)}"
        raise ValueError(f"a comparison needs the same cases on both sides, not {sizes}")
    if candidate.value_range != baseline.value_range:
        ranges = f"{candidate.value_range} and {baseline.value_range}"
        raise ValueError(f"a comparison needs one value_range, not {ranges}")
    sides = candidate, baseline
    out = np.any([side.excluded.all(1, keepdims=True) for side in sides], 0)
    lost = np.any([(side.missing | side.excluded).all(1, keepdims=True) for side in sides], 0)
    ours, theirs = (
        Sample(
            np.where(lost, np.nan, side.values),
            candidate.groups,
            side.pending & ~lost,
            side.value_range,
            side.excluded | out,
            candidate.largest_group,
        )
        for side in sides
    )
    return ours, theirs


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """Which values count, and in which independent unit each of their cases falls."""

    counted: Flags  # one for each value
    kept: Flags  # one for each case: whether any of its values counts
    unit: Codes  # one for each kept case, from 0 and without gaps
    sizes: Floats  # one for each unit: its weight in the metric
    largest: float  # the weight of the largest unit known
    grouped: bool
    approximate: bool
    dropped_missing: bool


def lay_out(sample: Sample, weighting: Weighting) -> Layout:
    if weighting not in ("case", "group"):
        raise ValueError(f"weighting must be 'case' or 'group', not {weighting!r}")
    counted, groups = ~sample.excluded, sample.groups
    known = sample.largest_group
    if groups is not None and np.bincount(groups[counted.any(1)]).max(initial=known) <= 1:
        groups = None
    approximate = groups is not None and weighting == "case"
    dropped_missing = approximate and bool(sample.missing.any())
    if dropped_missing:
        counted = counted & ~sample.missing
    kept = np.count_nonzero(counted, axis=1) > 0
    if groups is None:
        unit = np.arange(np.count_nonzero(kept))
    else:
        unit = (np.cumsum(np.bincount(groups[kept]) > 0) - 1)[groups[kept]]
    cases = np.bincount(unit)
    sizes = cases.astype(np.float64) if approximate else np.ones(len(cases))
    largest = float(sizes.max(initial=known)) if approximate else 1.0
    grouped = groups is not None
    return Layout(counted, kept, unit, sizes, largest, grouped, approximate, dropped_missing)
