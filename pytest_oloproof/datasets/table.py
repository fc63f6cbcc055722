"""Rows of CSV and TSV, as spreadsheets save them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, Final

from pytest_oloproof.datasets.cell import BLANK, Cell
from pytest_oloproof.datasets.json_rows import decode_json
from pytest_oloproof.datasets.python_lists import read_list_columns
from pytest_oloproof.datasets.row import Row
from pytest_oloproof.errors import ConfigError, suggestion
from pytest_oloproof.files.text import MAX_ROW_CHARACTERS, TOO_LONG
from pytest_oloproof.model.values import column_key

HEADER_WITHIN_ROWS: Final = 50
_USUAL_COLUMNS: Final = ("id", "case_id", "group_id", "input", "expected", "output", "label")
_FORMULA: Final = re.compile(r"[=@]|[-+](?![0-9.]+\Z)")


@dataclass(frozen=True, slots=True)
class Header:
    """The line of a table that names its columns."""

    columns: tuple[str, ...]  # an unnamed column is ""
    delimiter: str
    line: int  # 0 where the file has no header, and `columns` names them


Record = tuple[list[str], int, int, int]  # the cells of a row, its line, and its span in the text


def read_table(
    text: str, path: Path, names: Sequence[str], columns: Sequence[str] | None = None
) -> tuple[list[Row], Header]:
    """The rows under the first line that has a column with one of these names."""
    # The csv module's limit holds for the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    top = _split_top_rows(text, path)
    header = fit_columns(top, path, columns) if columns else choose_header(top, path, names)
    return build_rows(_read_records(text, path, header), path, header), header


def build_rows(records: Iterable[Record], path: Path, header: Header) -> list[Row]:
    columns = header.columns
    named = [(index, column) for index, column in enumerate(columns) if column]
    # An unnamed first column is ignored, since pandas writes its row numbers there.
    unnamed = [index for index, column in enumerate(columns) if index and not column]
    rows = []
    for cells, line, start, end in records:
        if not any(cells) or (named[1:] and (cells[0].lstrip("\ufeff"), *cells[1:]) == columns):
            continue  # an empty row, or the header again where files were joined
        problem = None
        if len(cells) <= named[-1][0] or any(cells[len(columns) :]):
            source = "the header has" if header.line else "`columns` names"
            problem = (
                f"{source} {len(columns)} columns and this row has {len(cells)}: "
                f"fill every column, and quote text that holds {header.delimiter!r}"
            )
        elif stray := [index for index in unnamed if index < len(cells) and cells[index]]:
            problem = f"column {stray[0] + 1} has a value, but no name on line {header.line}"
        try:
            if problem:
                raise ConfigError(problem)
            rows.append(Row({name: _parse_cell(cells[at]) for at, name in named}, line, start, end))
        except ConfigError as error:
            raise ConfigError(error.problem, file=path, line=line, key=error.key) from None
    read_list_columns(rows, (column for _, column in named))
    return rows


def split_cells(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def format_cell(value: Any) -> str:
    """The cell for a value. A space in front keeps a spreadsheet from running it as a formula."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    text = strip_padding(re.sub(r"\r\n?", "\n", value))
    return f" {text}" if _FORMULA.match(text) else text


def strip_padding(cell: str) -> str:
    """The cell without outer spaces. Text of several lines may be code, and keeps them."""
    if "\n" not in cell:
        return cell.strip()
    if cell[0] == " " and _FORMULA.match(cell, 1):
        return cell[1:]
    return "" if cell.isspace() else cell


def _parse_cell(cell: str) -> Any:
    if not cell:
        return BLANK
    if (text := cell.strip())[0] in "{[":
        try:
            value, end = decode_json(text)
        except json.JSONDecodeError:
            return Cell(cell)
        if end == len(text):
            return value
    return Cell(cell)


def _split_top_rows(text: str, path: Path) -> list[Header]:
    """The rows that could be the header, as each delimiter would split them."""
    declared = re.match(r'"?sep=(.)', text, re.IGNORECASE)
    delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    candidates = []
    for delimiter in declared[1] if declared and declared[1] in delimiters else delimiters:
        reader: Any = split_cells(text[:1_000_000], delimiter)
        line = 1
        for cells in islice(reader, HEADER_WITHIN_ROWS):
            candidates.append(Header(tuple(cell.strip() for cell in cells), delimiter, line))
            line = reader.line_num + 1
    return sorted(candidates, key=lambda each: (each.line, -len(each.columns)))


def fit_columns(top: Sequence[Header], path: Path, columns: Sequence[str]) -> Header:
    """The header of a file whose columns the user names. If the file names them too, that line."""
    keys = [column_key(name) for name in columns]
    for each in top:
        if [column_key(cell) for cell in each.columns] == keys and len(keys) > 1:
            return Header(tuple(columns), each.delimiter, each.line)
    fits = Counter(each.delimiter for each in top if len(each.columns) == len(columns))
    widest = max(top, key=lambda each: len(each.columns)).delimiter if top else ","
    delimiter = max(fits, key=fits.__getitem__, default=widest)
    declares_delimiter = any(each.columns[:1] == ("sep=",) for each in top[:1])
    rows = [each for each in top if each.delimiter == delimiter][declares_delimiter:]
    return Header(tuple(columns), delimiter, _skip_titles(rows, path) or int(declares_delimiter))


def _skip_titles(rows: Sequence[Header], path: Path) -> int:
    """The line after which the cases begin, where rows of one cell stand above all the others."""
    above = list(takewhile(lambda row: _count_filled(row) <= 1, rows))
    widths = {_count_filled(row) for row in rows[len(above) :]}
    if not widths or 1 in widths or not any(map(_count_filled, above)):
        return 0
    if any(above[-1].columns):  # it could be a case, and a guess would add or lose one
        problem = (
            "this row fills one column, and every row below it fills more. If it is a title, "
            "leave an empty row under it; if it is a case, move it down"
        )
        raise ConfigError(problem, file=path, line=above[-1].line)
    return above[-1].line


def choose_header(top: Sequence[Header], path: Path, names: Sequence[str]) -> Header:
    """The first of the top rows that has one of `names`, and only titles above it."""
    for header in top:
        if has_column(header.columns, names) and not _is_data(header, top):
            [(column, count)] = Counter(filter(None, header.columns)).most_common(1)
            if count > 1:
                problem = f"the column `{column}` is given twice"
                raise ConfigError(problem, file=path, line=header.line)
            return header
    if not (filled := [each for each in top if any(each.columns)]):
        raise ConfigError("the file is empty", file=path)
    likely = next((each for each in filled if _count_filled(each) > 1), filled[0])
    choices = suggestion(names[0], (column[:60] for column in likely.columns if column))
    problem = f"no column is named `{names[0]}`; {choices}"
    advice = "" if choices.endswith("?") else ". If the file has no header, give `columns`"
    raise ConfigError(problem + advice, file=path, line=likely.line)


def has_column(columns: Iterable[str], names: Iterable[str]) -> bool:
    """`input.question` counts as `input`, but the title `Input. Draft 2` does not."""
    keys = {column_key(name) for name in names}
    spellings = (each for column in columns for each in (column, re.split(r"\.\w", column)[0]))
    return any(column_key(each) in keys for each in spellings)


def _is_data(row: Header, top: Sequence[Header]) -> bool:
    """A row under others as wide is data, in which a cell happens to spell a column's name."""
    if sum(has_column([cell], _USUAL_COLUMNS) for cell in row.columns) > 1:
        return False
    above = [each for each in top if each.line < row.line and each.delimiter == row.delimiter]
    as_wide = sum(_count_filled(each) >= _count_filled(row) for each in above)
    if _count_filled(row) > 1:
        return as_wide > 0
    return as_wide > 1 and any(above[-1].columns)  # a title is as wide as a lone column


def _count_filled(row: Header) -> int:
    return sum(map(bool, row.columns))


def _read_records(text: str, path: Path, header: Header) -> Iterator[Record]:
    """The cells, line and span of each record after the header."""
    start = end = 0
    line = first = max(1, header.line)

    def lines() -> Iterator[str]:
        nonlocal end
        for number, match in enumerate(re.finditer(r".*\n|.+", text), 1):
            end = match.end()
            if number >= header.line:
                if end - start > MAX_ROW_CHARACTERS:
                    raise ConfigError(f"{TOO_LONG}, or a quote is not closed", file=path, line=line)
                yield match[0]

    reader = csv.reader(lines(), delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if line > header.line:
                yield [strip_padding(cell) for cell in cells], line, start, end
            line, start = first + reader.line_num, end
    except csv.Error:
        problem = 'a quote is not closed where its cell ends; inside quotes, write " as ""'
        raise ConfigError(problem, file=path, line=line) from None
