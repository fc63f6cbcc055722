"""Rows of CSV and TSV, as spreadsheets save them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Final

from pytest_oloproof.datasets.cell import BLANK, Cell
from pytest_oloproof.datasets.json_rows import decode_json
from pytest_oloproof.datasets.row import Row
from pytest_oloproof.errors import ConfigError, suggestion
from pytest_oloproof.files.text import MAX_ROW_CHARACTERS, TOO_LONG
from pytest_oloproof.model.values import column_key

_HEADER_WITHIN_ROWS: Final = 50
_FORMULA: Final = re.compile(r"[=@]|[-+](?![0-9.]+\Z)")


@dataclass(frozen=True, slots=True)
class Header:
    """The line of a CSV or TSV file that names its columns."""

    columns: tuple[str, ...]  # an unnamed column is ""
    delimiter: str
    line: int


def read_table(text: str, path: Path, names: Sequence[str]) -> tuple[list[Row], Header]:
    """The rows under the first line that has a column with one of these names."""
    # The csv module's limit holds for the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    header = _find_header(text, path, names)
    columns = header.columns
    named = [(index, column) for index, column in enumerate(columns) if column]
    # An unnamed first column is ignored, since pandas writes its row numbers there.
    unnamed = [index for index, column in enumerate(columns) if index and not column]
    rows = []
    for cells, line, start, end in _read_records(text, path, header):
        if not any(cells) or (named[1:] and (cells[0].lstrip("\ufeff"), *cells[1:]) == columns):
            continue  # an empty row, or the header again where files were joined
        problem = None
        if len(cells) <= named[-1][0] or any(cells[len(columns) :]):
            problem = (
                f"the header has {len(columns)} columns and this row has {len(cells)}: "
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
    return rows, header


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


def _find_header(text: str, path: Path, names: Sequence[str]) -> Header:
    declared = re.match(r'"?sep=(.)', text, re.IGNORECASE)
    delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    candidates = []
    for delimiter in declared[1] if declared and declared[1] in delimiters else delimiters:
        reader: Any = split_cells(text[:1_000_000], delimiter)
        line = 1
        for cells in islice(reader, _HEADER_WITHIN_ROWS):
            candidates.append(Header(tuple(cell.strip() for cell in cells), delimiter, line))
            line = reader.line_num + 1
    candidates.sort(key=lambda each: (each.line, -len(each.columns)))
    keys = {column_key(name) for name in names}
    for header in candidates:
        if any(_is_among(column, keys) for column in header.columns):
            [(column, count)] = Counter(filter(None, header.columns)).most_common(1)
            if count > 1:
                problem = f"the column `{column}` is given twice"
                raise ConfigError(problem, file=path, line=header.line)
            return header
    if not (filled := [each for each in candidates if any(each.columns)]):
        raise ConfigError("the file is empty", file=path)
    likely = next((each for each in filled if sum(map(bool, each.columns)) > 1), filled[0])
    choices = suggestion(names[0], (column[:60] for column in likely.columns if column))
    raise ConfigError(f"no column is named `{names[0]}`; {choices}", file=path, line=likely.line)


def _is_among(column: str, keys: Collection[str]) -> bool:
    """`input.question` counts as `input`, but the title `Input. Draft 2` does not."""
    return column_key(column) in keys or column_key(re.split(r"\.\w", column)[0]) in keys


def _read_records(
    text: str, path: Path, header: Header
) -> Iterator[tuple[list[str], int, int, int]]:
    """The cells, line and span of each record after the header."""
    start = end = 0
    line = header.line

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
            line, start = header.line + reader.line_num, end
    except csv.Error:
        problem = 'a quote is not closed where its cell ends; inside quotes, write " as ""'
        raise ConfigError(problem, file=path, line=line) from None
