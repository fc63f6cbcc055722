"""How two results differ, in words and in marked cells.

The words count rows and quote none: explanations are kept for good, and rows only for days.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from pytest_oloproof.errors import listing
from pytest_oloproof.evaluators.sql.matching import ResultColumn, align_rows, pair_by_likeness
from pytest_oloproof.evaluators.sql.query import ResultRow
from pytest_oloproof.evaluators.sql.tables import ROWS_SHOWN, Marks


class Surplus:
    """What one result holds that the other does not."""

    def __init__(
        self,
        columns: Sequence[ResultColumn],
        paired: Iterable[int],
        rows: list[ResultRow],
        other: list[ResultRow],
    ) -> None:
        self.columns, self.paired, self.rows = columns, list(paired), rows
        self.unpaired = sorted(set(range(len(columns))).difference(self.paired))
        self.odd_rows = []
        partners = Counter(other)
        for number, row in enumerate(rows):
            partners[row] -= 1
            if partners[row] < 0:
                self.odd_rows.append(number)
        lacking = list(partners.elements())
        self.odd_values = [
            Counter(rows[n][place] for n in self.odd_rows) - Counter(row[place] for row in lacking)
            for place in range(len(self.paired))
        ]

    def mark_cells(self) -> Marks:
        marks = dict.fromkeys(self.odd_rows[:ROWS_SHOWN], self.paired)
        for number in marks:
            cells = zip(self.paired, self.rows[number], self.odd_values, strict=True)
            # A row whose every value has a partner, only in other rows, is marked as a whole.
            marks[number] = [index for index, cell, odd in cells if cell in odd] or self.paired
        for number in range(ROWS_SHOWN if self.unpaired else 0):
            marks.setdefault(number, [])
        return {number: indexes + self.unpaired for number, indexes in marks.items()}

    def list_names(self, indexes: Iterable[int]) -> str:
        return listing(f"`{self.columns[index].name[:60]}`" for index in indexes)


def find_surpluses(
    ours: Sequence[ResultColumn], theirs: Sequence[ResultColumn]
) -> tuple[Surplus, Surplus]:
    pairs = pair_by_likeness(ours, theirs)
    mine, other = align_rows(ours, theirs, pairs)
    return Surplus(ours, pairs, mine, other), Surplus(theirs, pairs.values(), other, mine)


def describe(ours: Surplus, theirs: Surplus) -> str:
    """For two results that both have rows."""
    same_rows = not ours.odd_rows and not theirs.odd_rows
    have, want = format_count(len(ours.rows), "row"), len(theirs.rows)
    heights = f"{have} where the ground truth has {want:,}"
    if len(ours.rows) == want:
        heights = f"{have}, as the ground truth does"
    if not ours.unpaired and not theirs.unpaired:
        return f"The query returns {heights}{_describe_rows(ours, theirs)}"
    wider, verb = (ours, "adds") if ours.unpaired else (theirs, "lacks")
    kept = {wider.columns[index].cells for index in wider.paired}
    copy = "a second copy of " * all(wider.columns[i].cells in kept for i in wider.unpaired)
    return (
        f"The query returns {format_count(len(ours.columns), 'column')} where the ground truth has "
        f"{len(theirs.columns)}: it {verb} {copy}{wider.list_names(wider.unpaired)}. "
    ) + (
        "The rest is the same." if same_rows else f"It has {heights}{_describe_rows(ours, theirs)}"
    )


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _describe_rows(ours: Surplus, theirs: Surplus) -> str:
    """The end of a sentence that began with the numbers of rows."""
    have, extra, lacking = len(ours.rows), len(ours.odd_rows), len(theirs.odd_rows)
    mine, other = set(ours.rows), set(theirs.rows)
    if mine == other:
        if len(mine) == have:
            return ": the same rows, but without the duplicates."
        if len(other) == len(theirs.rows):
            return ": the same rows, but with duplicates."
        return ": the same rows, but repeated a different number of times."
    if not lacking:
        return f": every expected row is there, with {extra:,} more."
    if not extra:
        return f": none is unexpected, but {lacking:,} {'is' if lacking == 1 else 'are'} missing."
    places = range(len(ours.paired))
    odd = [place for place in places if ours.odd_values[place]]
    if extra == lacking and not odd:
        return ", with the same values in each column, but combined into other rows."
    if extra == lacking and len(odd) < len(places):
        where = f" in {extra:,} of them" if have > 1 else ""
        return f", but {_describe_columns(ours, theirs, odd)}{where}. The other columns agree."
    if extra < have:
        return f": {have - extra:,} in common, {extra:,} unexpected and {lacking:,} missing."
    apart = [n for n in places if {row[n] for row in mine}.isdisjoint(row[n] for row in other)]
    cause = f": {_describe_columns(ours, theirs, apart)}" if apart else ""
    return f", {'but' if extra == lacking else 'and'} no row matches{cause}."


def _describe_columns(ours: Surplus, theirs: Surplus, places: list[int]) -> str:
    mine, other = (side.list_names(side.paired[n] for n in places) for side in (ours, theirs))
    verb = "differs" if len(places) == 1 else "differ"
    same_names = mine.lower() == other.lower()
    return f"{mine} {verb}" if same_names else f"{mine} {verb} from the expected {other}"
