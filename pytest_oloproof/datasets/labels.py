"""People's labels, to import as ratings."""

from pathlib import Path
from typing import Final

from pytest_oloproof.datasets.recorded import read_by_case
from pytest_oloproof.datasets.row import find_column
from pytest_oloproof.datasets.sheet import Sheet
from pytest_oloproof.errors import ConfigError, listing, suggestion
from pytest_oloproof.model.values import column_key, excerpt

_COLUMNS: Final = ("label", "rating", "human", "passed", "verdict")
_GOOD: Final = ("good", "pass", "passed", "yes", "true", "1", "1.0")
_BAD: Final = ("bad", "fail", "failed", "no", "false", "0", "0.0")


def load_labels(path: Path, column: str | None = None) -> dict[str, bool]:
    """Whether each rated case is good. A blank label means that the case was not rated."""
    sheet, ids = read_by_case(path)
    spellings = _find_label_columns(sheet, column)
    labels: dict[str, bool] = {}
    lines: dict[str, int] = {}
    for case_id, row in zip(ids, sheet.rows, strict=True):
        written = [name for name in row.fields if name in spellings]
        try:
            if len(written) > 1:
                find_column(written, written[0])  # refuses two spellings in one row
            value = row.fields[written[0]] if written else None
            if not (word := "" if value is None else str(value).strip().lower()):
                continue
            if word not in _GOOD + _BAD:
                choices = "good/bad, pass/fail, yes/no, true/false or 1/0"
                raise ConfigError(f"{excerpt(value)} is not a label: use {choices}", key=written[0])
            if labels.setdefault(case_id, word in _GOOD) != (word in _GOOD):
                places = f"on lines {lines[case_id]} and {row.line}"
                raise ConfigError(f"`{case_id}` is labelled both good and bad, {places}")
        except ConfigError as error:
            raise sheet.locate(error, row) from None
        lines.setdefault(case_id, row.line)
    return labels


def _find_label_columns(sheet: Sheet, column: str | None) -> set[str]:
    """How the rows spell the one label column."""
    columns = {name for row in sheet.rows for name in row.fields}
    keys = {column_key(column)} if column else _COLUMNS
    found = {name for name in columns if column_key(name) in keys}
    if len({column_key(name) for name in found}) == 1:
        return found
    if found:
        problem = f"the labels could be in any of {listing(sorted(found))}: name the column"
    else:
        problem = f"no column is named `{column or 'label'}`; {suggestion(column or '', columns)}"
    raise ConfigError(problem, file=sheet.path, line=sheet.header.line if sheet.header else None)
