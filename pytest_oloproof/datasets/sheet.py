"""A file of rows, in any of the five formats."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_oloproof.datasets.json_rows import read_json_rows
from pytest_oloproof.datasets.row import Row
from pytest_oloproof.datasets.table import Header, read_table
from pytest_oloproof.errors import ConfigError

if TYPE_CHECKING:
    from pytest_oloproof.files.yaml_tree import Node


@dataclass(frozen=True, slots=True)
class Sheet:
    """A file's text and its rows, with what an edit must know of its format."""

    path: Path
    text: str
    rows: list[Row]
    bracketed: bool = False  # the rows stand between `[` and `]`
    header: Header | None = None  # CSV and TSV only
    tree: "Node | None" = None  # YAML only

    def locate(self, error: ConfigError, row: Row) -> ConfigError:
        """The error, with this file and the row's line."""
        return ConfigError(error.problem, file=self.path, line=row.line, key=error.key)


def parse_sheet(text: str, path: Path, names: Sequence[str]) -> Sheet:
    """A table's header is known by a column that has one of `names`."""
    suffix = path.suffix.lower()
    if suffix in {".jsonl", ".ndjson", ".json"}:
        return Sheet(path, text, *read_json_rows(text, path))
    if suffix in {".csv", ".tsv"}:
        rows, header = read_table(text, path, names)
        return Sheet(path, text, rows, header=header)
    if suffix not in {".yaml", ".yml"}:
        raise ConfigError("the name must end in .jsonl, .json, .yaml, .csv or .tsv", file=path)
    from pytest_oloproof.files.yaml_tree import parse_yaml  # PyYAML is slow to import

    tree = parse_yaml(text, path)
    if not isinstance(tree.value, list | None):
        raise ConfigError("expected a list of rows, each after a `- `", file=path, line=tree.line)
    rows = []
    for node in (tree.children or {}).values():
        if isinstance(node.value, dict):
            rows.append(Row(node.value, node.line, node.start, node.end))
        elif node.value is not None:
            raise ConfigError("expected a row of `column: value`", file=path, line=node.line)
    return Sheet(path, text, rows, tree.flow, tree=tree)
