"""Editing a data set in place: atomically, under a lock, and checked by reading it back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Final

from pytest_oloproof.datasets.cell import Cell
from pytest_oloproof.datasets.columns import ROLES, DatasetSpec, Layout, lay_out
from pytest_oloproof.datasets.loading import cases_of
from pytest_oloproof.datasets.row import Row, Source, identifier
from pytest_oloproof.datasets.sheet import Sheet, parse_sheet
from pytest_oloproof.datasets.splice import Splice, appending, removing, spliced, updating
from pytest_oloproof.datasets.table import cell_text, unpadded
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.files.atomic import locked, write_atomically
from pytest_oloproof.files.text import decode_text, read_bytes
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.values import digest, excerpt, plain

_EDITABLE: Final = frozenset({"input", "expected", "group_id"})


def update_cases(
    spec: DatasetSpec, folder: Path, changes: Mapping[str, Mapping[str, Any]]
) -> tuple[Case, ...]:
    """Give cases, by id, a new `input`, `expected` or `group_id`. Returns them as saved."""
    with _opened(spec, folder) as edit:
        wanted, indexes = list(edit.cases), edit.find(changes)
        ids, layout_of = {case.id for case in wanted}, cache(partial(lay_out, spec))
        columns: dict[int, dict[str, Any]] = {}
        for index, change in zip(indexes, changes.values(), strict=True):
            if unknown := change.keys() - _EDITABLE:
                raise ValueError(f"`{min(unknown)}` cannot be changed")
            values = _plain_parts(change)
            wanted[index] = replace(wanted[index], **values)
            case_id, layout = wanted[index].id, layout_of(tuple(edit.sheet.rows[index].fields))
            # Rows with one input are numbered by content, so this one keeps its number in writing.
            is_twin = f"{case_id.partition('-')[0]}-2" in ids
            if is_twin and not (layout.id or edit.sheet.header):
                values["id"] = case_id
            columns[index] = _columns(spec, layout, values)
        saved = edit.save(updating(edit.sheet, columns), wanted)
    return tuple(saved[index] for index in indexes)


def add_cases(spec: DatasetSpec, folder: Path, cases: Sequence[Case]) -> tuple[Case, ...]:
    """Append cases, with the columns of the last row. Returns them as saved, each with an id."""
    with _opened(spec, folder) as edit:
        model = edit.sheet.rows[-1]
        layout, wanted, rows = lay_out(spec, [*model.fields]), list(edit.cases), []
        for case in cases:
            values = _plain_parts({role: getattr(case, role) for role in ROLES})
            wanted.append(Case(**values, metadata=plain(case.metadata)))
            values = {role: value for role, value in values.items() if value is not None}
            if not values["id"]:
                del values["id"]
            rows.append(_new_row(model, _columns(spec, layout, values), layout, wanted[-1]))
        return edit.save(appending(edit.sheet, rows), wanted)[len(edit.cases) :]


def remove_cases(spec: DatasetSpec, folder: Path, ids: Iterable[str]) -> None:
    with _opened(spec, folder) as edit:
        gone = set(edit.find(ids))
        kept = [case for index, case in enumerate(edit.cases) if index not in gone]
        edit.save(removing(edit.sheet, gone), kept)


@dataclass(frozen=True, slots=True)
class _Edit:
    spec: DatasetSpec
    sheet: Sheet
    original: bytes
    cases: tuple[Case, ...]

    def find(self, ids: Iterable[str]) -> list[int]:
        indexes = {case.id: index for index, case in enumerate(self.cases)}
        try:
            return [indexes[case_id] for case_id in ids]
        except KeyError as error:
            raise ConfigError(f"no case has the id `{error.args[0]}`") from None

    def save(self, splices: Iterable[Splice], wanted: Sequence[Case]) -> tuple[Case, ...]:
        path = self.sheet.path
        try:
            data = spliced(self.original, splices)
        except UnicodeEncodeError:
            raise ConfigError("the new text holds half of a character (a lone surrogate)") from None
        sheet = parse_sheet(decode_text(data, path), path, self.spec.names("input"))
        saved = cases_of(sheet, self.spec)
        if len(saved) != len(wanted):
            raise ConfigError(f"it would hold {len(saved):,} cases, not {len(wanted):,}")
        for meant, found in zip(wanted, saved, strict=True):
            for part in ("input", "expected", "group_id", "metadata"):
                value, read = getattr(meant, part), getattr(found, part)
                if not _same(value, read, in_table=bool(sheet.header)):
                    problem = f"{excerpt(value)} would be read back as {excerpt(read)}"
                    raise ConfigError(problem, line=meant.line, key=part)
        if read_bytes(path) != self.original:
            raise ConfigError("another program saved the file meanwhile: try again")
        write_atomically(path, data)
        return saved


@contextmanager
def _opened(spec: DatasetSpec, folder: Path) -> Iterator[_Edit]:
    path = folder / spec.path
    if not path.is_file():
        raise ConfigError("no such file", file=path)  # before the lock makes a folder for it
    with locked(path):
        original = read_bytes(path)
        sheet = parse_sheet(decode_text(original, path), path, spec.names("input"))
        edit = _Edit(spec, sheet, original, cases_of(sheet, spec))
        try:
            yield edit
        except ConfigError as error:
            problem = f"{error.problem} (the file is unchanged)"
            raise ConfigError(problem, file=path, line=error.line, key=error.key) from None


def _plain_parts(parts: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = plain(parts)
    if "id" in values:
        values["id"] = identifier(values["id"], "id")
    if "group_id" in values:
        values["group_id"] = identifier(values["group_id"], "group_id") or None
    return values


def _columns(spec: DatasetSpec, layout: Layout, values: Mapping[str, Any]) -> dict[str, Any]:
    """The columns that store these parts of a case."""
    fields: dict[str, Any] = {}
    for role, value in values.items():
        source: Source = getattr(layout, role)
        if isinstance(getattr(spec, role), list):
            source = {(name,): name for name in spec.names(role)} | source
        fields |= _scatter(role, value, source or {(): spec.names(role)[0]})
    return fields


def _scatter(name: str, value: Any, source: Source) -> dict[str, Any]:
    """The opposite of `gather`."""
    if () in source:
        return {source[()]: value}
    keys = dict.fromkeys(path[0] for path in source)
    if not isinstance(value, dict | None):
        raise ConfigError(f"must be an object of {', '.join(keys)}, one to a column", key=name)
    parts = value or {}
    if extra := [key for key, part in parts.items() if key not in keys and part is not None]:
        raise ConfigError(f"the file has no column for `{name}.{extra[0]}`: add one")
    fields: dict[str, Any] = {}
    for key in keys:
        inner = {path[1:]: column for path, column in source.items() if path[0] == key}
        fields |= _scatter(f"{name}.{key}", parts.get(key), inner)
    return fields


def _new_row(model: Row, fields: dict[str, Any], layout: Layout, case: Case) -> dict[str, Any]:
    """The fields and the case's metadata, in the order of the model row's columns."""
    fields |= {key: value for key, value in case.metadata.items() if key in layout.others}
    if rest := {key: value for key, value in case.metadata.items() if key not in layout.others}:
        fields |= _scatter("metadata", rest, layout.metadata or {(): "metadata"})
    return {column: fields[column] for column in model.fields if column in fields} | fields


def _same(meant: Any, found: Any, in_table: bool) -> bool:
    if type(meant) is type(found) and repr(meant) == repr(found):
        return True
    if isinstance(meant, dict) and isinstance(found, dict):
        return all(_same(meant.get(key), found.get(key), in_table) for key in meant | found)
    if isinstance(found, Cell) and found.matches(meant):
        return True
    if in_table and isinstance(meant, str | None):
        # A cell holds neither padding nor a carriage return, and is blank for "" and None alike.
        return unpadded(cell_text(meant)) == ("" if found is None else found)
    return digest(meant) == digest(found)
