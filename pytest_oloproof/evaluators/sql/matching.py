"""Pairing the columns of two results, whatever their order and names."""

from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import repeat

from pytest_oloproof.evaluators.sql.query import QueryResult, ResultRow, SqlValue, make_rounder

Pairs = dict[int, int]  # from a column of the output to one of the ground truth
# Matching is as hard as graph isomorphism, so the search is held to about two seconds.
_SEARCH_CELLS = 20_000_000


class TooAlike(Exception):
    """So many columns look the same that the search gave up."""


class ResultColumn:
    """One column of a result. It is compared rounded if it or its partner holds fractions."""

    def __init__(self, name: str, cells: ResultRow, digits: int, round_integers: bool) -> None:
        self.name, self.cells, self._digits = name, cells, digits
        self.inexact = round_integers or not {float, Decimal}.isdisjoint(map(type, cells))

    @cached_property
    def rounded(self) -> ResultRow:
        return tuple(map(make_rounder(self._digits), self.cells))

    def cells_against(self, other: "ResultColumn") -> ResultRow:
        """The cells as they are compared with those of `other`."""
        return self.rounded if self.inexact or other.inexact else self.cells


def split_columns(result: QueryResult, digits: int, round_integers: bool) -> list[ResultColumn]:
    cells = zip(*result.rows, strict=True) if result.rows else [()] * len(result.columns)
    return [
        ResultColumn(*each, digits, round_integers)
        for each in zip(result.columns, cells, strict=True)
    ]


def align_rows(
    ours: Sequence[ResultColumn], theirs: Sequence[ResultColumn], pairs: Pairs
) -> tuple[list[ResultRow], list[ResultRow]]:
    """The rows of both sides, cut to the paired columns and ready to compare."""
    return (
        list(zip(*(ours[i].cells_against(theirs[j]) for i, j in pairs.items()), strict=True)),
        list(zip(*(theirs[j].cells_against(ours[i]) for i, j in pairs.items()), strict=True)),
    )


def pair_exactly(ours: Sequence[ResultColumn], theirs: Sequence[ResultColumn]) -> Pairs | None:
    """A pairing under which both sides hold the same rows, if there is one. Raises TooAlike."""
    width, height = len(ours), len(ours[0].cells)
    if (width, height) != (len(theirs), len(theirs[0].cells)):
        return None
    if _hold_same_rows(ours, theirs, in_order := {i: i for i in range(width)}):
        return in_order
    seen: dict[
        tuple[bool, ResultRow], int
    ] = {}  # only one of several equal columns is worth trying
    twin = [seen.setdefault((each.inexact, each.cells), j) for j, each in enumerate(theirs)]
    stack: list[Pairs] = [{}]
    for _ in range(max(8, _SEARCH_CELLS // (width * (2 * height + width + 50)))):
        pairs = stack.pop()
        if len(pairs) < width:
            stack += _extend_pairs(pairs, _find_partners(ours, theirs, pairs), twin)
        elif _hold_same_rows(ours, theirs, pairs):
            return pairs
        if not stack:
            return None
    raise TooAlike


def are_in_same_order(ours: Sequence[ResultColumn], theirs: Sequence[ResultColumn]) -> bool:
    """For two results that are known to hold the same rows."""
    return all(
        any(column.cells_against(each) == each.cells_against(column) for each in others)
        for columns, others in ((ours, theirs), (theirs, ours))
        for column in columns
    )


def pair_by_likeness(ours: Sequence[ResultColumn], theirs: Sequence[ResultColumn]) -> Pairs:
    """The pairing that best shows how two results differ: by shared values, name, then place."""
    mine, other = ([set(each.rounded) for each in side] for side in (ours, theirs))

    def likeness(i: int, j: int) -> tuple[float, int]:
        shared = len(mine[i] & other[j]) / max(len(mine[i]), len(other[j]), 1)
        return shared + (ours[i].name.lower() == theirs[j].name.lower()) / 2, -abs(i - j)

    pairs: Pairs = {}
    free = set(range(len(theirs)))
    ranked = [(likeness(i, j), i, j) for i in range(len(ours)) for j in free]
    for _, i, j in sorted(ranked, reverse=True):
        if i not in pairs and j in free:
            pairs[i] = j
            free.remove(j)
    return dict(sorted(pairs.items()))


def _hold_same_rows(
    ours: Sequence[ResultColumn], theirs: Sequence[ResultColumn], pairs: Pairs
) -> bool:
    mine, other = align_rows(ours, theirs, pairs)
    return mine == other or Counter(mine).items() == Counter(other).items()


def _find_partners(
    ours: Sequence[ResultColumn], theirs: Sequence[ResultColumn], pairs: Pairs
) -> dict[int, list[int]]:
    """For each unpaired column, those that hold the same values beside the same paired cells."""
    left = _hash_columns(ours, {i: ours[i].cells_against(theirs[j]) for i, j in pairs.items()})
    right = _hash_columns(theirs, {j: theirs[j].cells_against(ours[i]) for i, j in pairs.items()})
    return {
        i: [
            j
            for j, (their_exact, their_rounded) in right.items()
            if rounded == their_rounded
            and (exact == their_exact or ours[i].inexact or theirs[j].inexact)
        ]
        for i, (exact, rounded) in left.items()
    }


def _hash_columns(
    columns: Sequence[ResultColumn], paired: dict[int, ResultRow]
) -> dict[int, tuple[int, int]]:
    """Hashes that ignore the order of rows. They narrow the search, and decide nothing."""
    contents = map(_hash_unordered, zip(*(each.rounded for each in columns), strict=True))
    labels = list(map(hash, zip(contents, *paired.values(), strict=True)))
    return {
        index: (_hash_unordered(each.cells, labels), _hash_unordered(each.rounded, labels))
        for index, each in enumerate(columns)
        if index not in paired
    }


def _hash_unordered(cells: ResultRow, labels: Iterable[SqlValue] = repeat(0)) -> int:
    return sum(map(hash, zip(cells, labels, strict=False)))


def _extend_pairs(pairs: Pairs, options: dict[int, list[int]], twin: list[int]) -> list[Pairs]:
    """Make every forced choice at once, or else branch on the column with the fewest."""
    distinct = {i: {twin[j]: j for j in each} for i, each in options.items()}
    forced: dict[int, int] = {}
    for i in (i for i in options if len(distinct[i]) <= 1):
        free = next((j for j in options[i] if j not in forced), None)
        if free is None:
            return []
        forced[free] = i
    if forced:
        return [pairs | {i: j for j, i in forced.items()}]
    i = min(distinct, key=lambda i: len(distinct[i]))
    return [pairs | {i: j} for j in distinct[i].values()]
