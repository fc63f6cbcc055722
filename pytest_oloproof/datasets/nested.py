"""Rows that stand inside a JSON or YAML document, at the path that `rows` gives."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from pytest_oloproof.datasets.row import Row
from pytest_oloproof.errors import ConfigError, suggestion
from pytest_oloproof.model.values import column_key

_NOT_INHERITED = ("id", "caseid")


class Part(Protocol):
    """A value in a document. The children of a list are numbered, and a scalar has None."""

    @property
    def value(self) -> Any: ...
    @property
    def line(self) -> int: ...
    @property
    def children(self) -> "Mapping[str | int, Part] | None": ...


def find_rows(document: Part, path: str) -> Iterator[Row]:
    """Each row also gets the scalars of the list items around it, such as a paragraph's text."""
    return _descend(document, path.split("."), {})


def _descend(part: Part, steps: list[str], inherited: dict[str, Any]) -> Iterator[Row]:
    children = part.children
    is_list = children is not None and (0 in children or (not children and part.value == []))
    if not steps:
        for each in children.values() if children is not None and is_list else [part]:
            if not isinstance(fields := each.value, dict):
                raise ConfigError("expected an object for each row", line=each.line, key="rows")
            own = {column_key(name) for name in fields} if inherited else set()
            outer = {name: item for name, item in inherited.items() if column_key(name) not in own}
            yield Row(fields | outer, each.line, 0, 0)
        return
    step, *rest = steps
    if children is not None and is_list and step == "*":
        for item in children.values():
            yield from _descend(item, rest, inherited | _list_scalars(item) if rest else inherited)
    elif children and (key := int(step) if is_list and step.isdecimal() else step) in children:
        yield from _descend(children[key], rest, inherited)
    else:
        offer = suggestion(step, map(str, children)) if children else "there is nothing inside it"
        offer = "this is a list, so write `*` for each of its items" if is_list else offer
        raise ConfigError(f"there is no `{step}` here; {offer}", line=part.line, key="rows")


def _list_scalars(item: Part) -> dict[str, Any]:
    return {
        name: child.value
        for name, child in (item.children or {}).items()
        if isinstance(name, str)
        and child.children is None
        and column_key(name) not in _NOT_INHERITED
    }
