"""Changing some rows of a file, and no other byte of it."""

import codecs
import csv
import io
import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Final, NamedTuple

from pytest_oloproof.datasets.sheet import Sheet
from pytest_oloproof.datasets.table import Header, format_cell, split_cells
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.files.yaml_tree import Node
from pytest_oloproof.model.values import ABSENT

Fields = Mapping[str, Any]
_NOT_IN_YAML: Final = re.compile("[\x7f-\x9f\u2028\u2029\ufdd0-\ufdd2\ufeff\ufffe\uffff]")


class Splice(NamedTuple):
    """New text for a span of `Sheet.text`."""

    start: int
    end: int
    text: str = ""


def apply_splices(original: bytes, splices: Iterable[Splice]) -> bytes:
    """The file after the splices, whose offsets count neither a BOM nor the CR of a CRLF."""
    text = original.decode("utf-8-sig")
    newline = first[0] if (first := re.search(r"\r\n?|\n", text)) else "\n"
    crlfs = [match.start() - before for before, match in enumerate(re.finditer("\r\n", text))]
    pieces, done = [], 0
    for start, end, new in sorted(splices, key=lambda splice: splice[:2]):
        pieces += [text[done : start + bisect_left(crlfs, start)], new.replace("\n", newline)]
        done = end + bisect_left(crlfs, end)
    encoding = "utf-8-sig" if original.startswith(codecs.BOM_UTF8) else "utf-8"
    return "".join([*pieces, text[done:]]).encode(encoding)


def update_rows(sheet: Sheet, changes: Mapping[int, Fields]) -> Iterator[Splice]:
    """Give new values to some columns of the rows at these indexes. ABSENT removes one."""
    nodes = _list_yaml_rows(sheet)
    for index, fields in changes.items():
        row = sheet.rows[index]
        old = sheet.text[row.start : row.end]
        if sheet.tree:
            yield from _update_yaml_entries(sheet.text, nodes[index], fields)
        elif sheet.header:
            record = _format_record(
                sheet.header, fields, next(split_cells(old, sheet.header.delimiter))
            )
            yield Splice(row.start, row.start + len(old.removesuffix("\n")), record)
        else:
            kept = {
                k: value for k, value in {**row.fields, **fields}.items() if value is not ABSENT
            }
            yield Splice(row.start, row.end, _format_json_like(old, kept))


def add_columns(sheet: Sheet, header: Header, names: Sequence[str]) -> Iterator[Splice]:
    """Name new columns at the end of a table's header, and give each row blank cells for them."""
    text, delimiter = sheet.text, header.delimiter
    lines = header.line + sum(column.count("\n") for column in header.columns)
    at = len("\n".join(text.split("\n", lines)[:lines]))
    yield Splice(at, at, delimiter + _join_cells(map(format_cell, names), delimiter))
    for row in sheet.rows:
        record = text[row.start : row.end].removesuffix("\n")
        lacking = len(header.columns) + len(names) - len(next(split_cells(record, delimiter)))
        yield Splice(row.start + len(record), row.start + len(record), delimiter * lacking)


def append_rows(sheet: Sheet, rows: Sequence[Fields]) -> Iterator[Splice]:
    if not sheet.rows:
        yield _write_first_rows(sheet, rows)
        return
    text, last = sheet.text, sheet.rows[-1]
    at = last.end
    if sheet.bracketed:
        margin = text[text.rfind("\n", 0, last.start) + 1 : last.start]
        separator = ", " if margin.strip() else f",\n{margin}"
        model = text[last.start : last.end]
        new = [
            separator + (_format_yaml(row) if sheet.tree else _format_json_like(model, row))
            for row in rows
        ]
    elif sheet.header:
        at -= text.endswith("\n", 0, at)
        new = ["\n" + _format_record(sheet.header, row, []) for row in rows]
    elif sheet.tree:
        at, dash = _find_line_end(text, at), _find_dash_line(text, last.start)
        margin = text[dash : text.index("-", dash)]
        new = ["\n" + _format_yaml_row(row, margin) for row in rows]
    else:
        at = _find_line_end(text, at)
        new = ["\n" + _format_json_like("", row) for row in rows]
    yield Splice(at, at, "".join(new))


def remove_rows(sheet: Sheet, indexes: set[int]) -> Iterator[Splice]:
    text, rows = sheet.text, sheet.rows
    last_kept = max(set(range(len(rows))) - indexes, default=-1)
    for index in indexes:
        start, end = rows[index].start, rows[index].end
        if sheet.bracketed and index > last_kept >= 0:
            start = rows[index - 1].end
        elif sheet.bracketed:
            end = rows[index + 1].start if index + 1 < len(rows) else end
        elif sheet.tree:
            start, end = _find_dash_line(text, start), _find_line_end(text, end) + 1
        elif not sheet.header and not text[end : _find_line_end(text, end)].strip(" \t,"):
            end = _find_line_end(text, end) + 1
        yield Splice(start, end)


def _write_first_rows(sheet: Sheet, rows: Sequence[Fields]) -> Splice:
    text, header = sheet.text, sheet.header
    if header:
        lines = [_format_record(header, row, []) for row in rows]
    elif sheet.tree and not sheet.bracketed:
        lines = [_format_yaml_row(row, "") for row in rows]
    else:
        lines = [_format_yaml(row) if sheet.tree else _format_json_like("", row) for row in rows]
    if sheet.bracketed:
        at = text.index("]", sheet.tree.start if sheet.tree else 0)
        return Splice(at, at, ",".join(f"\n  {line}" for line in lines) + "\n")
    gap = "\n" if text and not text.endswith("\n") else ""
    return Splice(len(text), len(text), gap + "".join(f"{line}\n" for line in lines))


def _format_record(header: Header, fields: Fields, cells: list[str]) -> str:
    cells = cells + [""] * (len(header.columns) - len(cells))
    for column in fields.keys() & header.columns:
        value = fields[column]
        cells[header.columns.index(column)] = "" if value is ABSENT else format_cell(value)
    return _join_cells(cells, header.delimiter)


def _join_cells(cells: Iterable[str], delimiter: str) -> str:
    record = io.StringIO()
    csv.writer(record, delimiter=delimiter, lineterminator="\n").writerow(cells)
    return record.getvalue().removesuffix("\n")


def _format_json_like(model: str, fields: Fields) -> str:
    """The row as JSON, indented as `model` is."""
    lines = model.split("\n")
    if len(lines) == 1:
        return json.dumps(fields, ensure_ascii=False)
    inner, outer = (line.removesuffix(line.lstrip()) for line in (lines[1], lines[-1]))
    text = json.dumps(fields, ensure_ascii=False, indent=inner.removeprefix(outer))
    return text.replace("\n", f"\n{outer}")


def _list_yaml_rows(sheet: Sheet) -> list[Node]:
    children = sheet.tree.children if sheet.tree else None
    return [node for node in (children or {}).values() if node.value is not None]


def _update_yaml_entries(text: str, row: Node, fields: Fields) -> Iterator[Splice]:
    """Replace single entries, so that the row keeps its comments."""
    entries = row.children or {}
    first, last = next(iter(entries.values())), next(reversed(entries.values()))
    if first.start < row.start:
        raise ConfigError("this row is an alias of another: write it out first")
    for (_, previous), (key, going) in pairwise(entries.items()):
        if fields.get(str(key)) is not ABSENT:
            continue
        if row.flow:
            yield Splice(previous.end, going.end)
        else:
            yield Splice(_find_line_end(text, previous.end), _find_line_end(text, going.end))
    for column, value in fields.items():
        if value is ABSENT and entries.get(column) is not first:  # the first holds the row's `-`
            continue
        new = _format_entry((column, None if value is ABSENT else value))
        if entry := entries.get(column):
            yield Splice(entry.start, _trim_end(text, entry.end), new)
        elif row.flow:
            yield Splice(last.end, last.end, f", {new}")
        else:
            at, margin = (
                _find_line_end(text, last.end),
                first.start - text.rfind("\n", 0, first.start),
            )
            yield Splice(at, at, "\n".ljust(margin) + new)


def _format_yaml_row(fields: Fields, margin: str) -> str:
    return f"{margin}- " + f"\n{margin}  ".join(map(_format_entry, fields.items()))


def _format_entry(item: tuple[str, Any]) -> str:
    key, value = item
    return f"{key if key.isidentifier() else _format_yaml(key)}: {_format_yaml(value)}"


def _format_yaml(value: Any) -> str:
    """The value as JSON, which is also YAML once a few more characters are escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return _NOT_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _find_dash_line(text: str, row_start: int) -> int:
    """The start of the line with a YAML row's `-`, which may stand above the row."""
    start = text.rfind("\n", 0, row_start) + 1
    while start and not text[start:row_start].lstrip(" ").startswith("-"):
        start = text.rfind("\n", 0, start - 1) + 1
    return start


def _trim_end(text: str, end: int) -> int:
    """The end of a span, less the empty lines that YAML counts into a block of text."""
    while text[end - 1] in " \n":
        end -= 1
    return end


def _find_line_end(text: str, end: int) -> int:
    found = text.find("\n", _trim_end(text, end))
    return len(text) if found < 0 else found
