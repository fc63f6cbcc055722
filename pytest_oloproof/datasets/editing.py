"""Editing a data set in place: atomically, under a lock, and checked by reading it back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Final

from pytest_oloproof.datasets.cell import Cell
from pytest_oloproof.datasets.columns import ROLES, ColumnRoles, DatasetSpec, assign_roles
from pytest_oloproof.datasets.loading import read_cases
from pytest_oloproof.datasets.row import ColumnsByPath, Row, read_id
from pytest_oloproof.datasets.sheet import Sheet, parse_sheet
from pytest_oloproof.datasets.splice import (
    Splice,
    append_rows,
    apply_splices,
    remove_rows,
    update_rows,
)
from pytest_oloproof.datasets.table import format_cell, strip_padding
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
    with _open_for_editing(spec, folder) as dataset:
        wanted, indexes = list(dataset.cases), dataset.find(changes)
        ids, roles_of = {case.id for case in wanted}, cache(partial(assign_roles, spec))
        columns: dict[int, dict[str, Any]] = {}
        for index, change in zip(indexes, changes.values(), strict=True):
            if unknown := change.keys() - _EDITABLE:
                raise ValueError(f"`{min(unknown)}` cannot be changed")
            values = _normalize_parts(change)
            wanted[index] = replace(wanted[index], **values)
            case_id, roles = wanted[index].id, roles_of(tuple(dataset.sheet.rows[index].fields))
            # Repeated inputs are numbered by content, so an edited one needs its id written out.
            is_repeat = f"{case_id.partition('-')[0]}-2" in ids
            if is_repeat and not (roles.id or dataset.sheet.header):
                values["id"] = case_id
            columns[index] = _spread_over_columns(spec, roles, values)
        saved = dataset.save(update_rows(dataset.sheet, columns), wanted)
    return tuple(saved[index] for index in indexes)


def add_cases(spec: DatasetSpec, folder: Path, cases: Sequence[Case]) -> tuple[Case, ...]:
    """Append cases, with the columns of the last row. Returns them as saved, each with an id."""
    with _open_for_editing(spec, folder) as dataset:
        model = dataset.sheet.rows[-1]
        roles, wanted, rows = assign_roles(spec, [*model.fields]), list(dataset.cases), []
        for case in cases:
            values = _normalize_parts({role: getattr(case, role) for role in ROLES})
            wanted.append(Case(**values, metadata=plain(case.metadata)))
            values = {role: value for role, value in values.items() if value is not None}
            if not values["id"]:
                del values["id"]
            rows.append(
                _make_row(model, _spread_over_columns(spec, roles, values), roles, wanted[-1])
            )
        return dataset.save(append_rows(dataset.sheet, rows), wanted)[len(dataset.cases) :]


def remove_cases(spec: DatasetSpec, folder: Path, ids: Iterable[str]) -> None:
    with _open_for_editing(spec, folder) as dataset:
        gone = set(dataset.find(ids))
        kept = [case for index, case in enumerate(dataset.cases) if index not in gone]
        dataset.save(remove_rows(dataset.sheet, gone), kept)


@dataclass(frozen=True, slots=True)
class _OpenDataset:
    """A data set's file as it was read under the lock, and the cases in it."""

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
            data = apply_splices(self.original, splices)
        except UnicodeEncodeError:
            raise ConfigError("the new text holds half of a character (a lone surrogate)") from None
        sheet = parse_sheet(decode_text(data, path), path, self.spec.names("input"))
        saved = read_cases(sheet, self.spec)
        if len(saved) != len(wanted):
            raise ConfigError(f"it would hold {len(saved):,} cases, not {len(wanted):,}")
        for meant, found in zip(wanted, saved, strict=True):
            for part in ("input", "expected", "group_id", "metadata"):
                value, read = getattr(meant, part), getattr(found, part)
                if not _reads_back_as(value, read, in_table=bool(sheet.header)):
                    problem = f"{excerpt(value)} would be read back as {excerpt(read)}"
                    raise ConfigError(problem, line=meant.line, key=part)
        if read_bytes(path) != self.original:
            raise ConfigError("another program saved the file meanwhile: try again")
        write_atomically(path, data)
        return saved


@contextmanager
def _open_for_editing(spec: DatasetSpec, folder: Path) -> Iterator[_OpenDataset]:
    path = folder / spec.path
    if not path.is_file():
        raise ConfigError("no such file", file=path)  # or locking would create its folder
    with locked(path):
        original = read_bytes(path)
        sheet = parse_sheet(decode_text(original, path), path, spec.names("input"))
        dataset = _OpenDataset(spec, sheet, original, read_cases(sheet, spec))
        try:
            yield dataset
        except ConfigError as error:
            problem = f"{error.problem} (the file is unchanged)"
            raise ConfigError(problem, file=path, line=error.line, key=error.key) from None


def _normalize_parts(parts: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = plain(parts)
    if "id" in values:
        values["id"] = read_id(values["id"], "id")
    if "group_id" in values:
        values["group_id"] = read_id(values["group_id"], "group_id") or None
    return values


def _spread_over_columns(
    spec: DatasetSpec, roles: ColumnRoles, values: Mapping[str, Any]
) -> dict[str, Any]:
    """The columns that store these parts of a case."""
    fields: dict[str, Any] = {}
    for role, value in values.items():
        source: ColumnsByPath = getattr(roles, role)
        if isinstance(getattr(spec, role), list):
            source = {(name,): name for name in spec.names(role)} | source
        fields |= _scatter(role, value, source or {(): spec.names(role)[0]})
    return fields


def _scatter(name: str, value: Any, source: ColumnsByPath) -> dict[str, Any]:
    """A value's parts by column: the opposite of `gather`."""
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


def _make_row(model: Row, fields: dict[str, Any], roles: ColumnRoles, case: Case) -> dict[str, Any]:
    """The fields and the case's metadata, in the order of the model row's columns."""
    fields |= {key: value for key, value in case.metadata.items() if key in roles.others}
    if rest := {key: value for key, value in case.metadata.items() if key not in roles.others}:
        fields |= _scatter("metadata", rest, roles.metadata or {(): "metadata"})
    return {column: fields[column] for column in model.fields if column in fields} | fields


def _reads_back_as(meant: Any, found: Any, in_table: bool) -> bool:
    if type(meant) is type(found) and repr(meant) == repr(found):
        return True
    if isinstance(meant, dict) and isinstance(found, dict):
        return all(
            _reads_back_as(meant.get(key), found.get(key), in_table) for key in meant | found
        )
    if isinstance(found, Cell) and found.matches(meant):
        return True
    if in_table and isinstance(meant, str | None):
        # A cell holds neither padding nor a carriage return, and is blank for "" and None alike.
        return strip_padding(format_cell(meant)) == ("" if found is None else found)
    return digest(meant) == digest(found)
