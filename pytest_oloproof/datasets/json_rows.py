"""Rows of JSON: one after another, or in a list."""

import json
import math
import re
import sys
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Final

from pytest_oloproof.datasets.row import Row
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.files.text import MAX_NESTING, MAX_ROW_CHARACTERS, TOO_DEEP, TOO_LONG

# Joining files leaves byte-order marks between rows.
_GAP: Final = re.compile(r"[\s\ufeff]*(?:,\s*)?")
_COLON: Final = re.compile(r"\s*:\s*")
_SURROGATE: Final = re.compile(r"\\u[dD][89a-fA-F]")


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = {sys.intern(key): item for key, item in pairs}  # rows share their keys
    if len(value) < len(pairs):
        raise ConfigError("given twice", key=Counter(key for key, _ in pairs).most_common(1)[0][0])
    return value


def _parse_float(text: str) -> float | None:
    if text == "NaN":
        return None  # how Python and pandas write a missing value
    if math.isinf(number := float(text)):
        raise ConfigError("a number is infinite, or too large to hold")
    return number


_decode: Final = json.JSONDecoder(
    object_pairs_hook=_build_object, parse_float=_parse_float, parse_constant=_parse_float
).raw_decode


def decode_json(text: str, start: int = 0) -> tuple[Any, int]:
    """The value at `start` and its end. Bad syntax is a JSONDecodeError."""
    try:
        value, end = _decode(text, start)
    except RecursionError:
        raise ConfigError(TOO_DEEP) from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise ConfigError("an integer has too many digits: put it in quotes") from None
    written = text[start:end]
    if len(written) > MAX_ROW_CHARACTERS:
        raise ConfigError(TOO_LONG)
    if len(written) > 2 * MAX_NESTING and written.count("[") + written.count("{") > MAX_NESTING:
        _check_nesting(value)
    if "\\" in written and _SURROGATE.search(written):
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError as error:
            half = ascii(error.object[error.start]).strip("'")
            raise ConfigError(f"`{half}` is half of a character (a lone surrogate)") from None
    return value, end


def _check_nesting(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        parts = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for part in parts for item in part if isinstance(item, dict | list)]
    if level:
        raise ConfigError(TOO_DEEP)


def read_json_rows(text: str, path: Path) -> tuple[list[Row], bool]:
    """The rows, and whether they are written as a list."""
    at = len(text) - len(text.lstrip())
    if listed := text.startswith("[", at):
        at += 1
    rows: list[Row] = []
    # Decoding from a window keeps a huge row from being built before it is refused.
    window, offset, line, counted = text[: 2 * MAX_ROW_CHARACTERS], 0, 1, 0
    while gap := _GAP.match(text, at):
        at = gap.end()
        line, counted = line + text.count("\n", counted, at), at
        if not text.startswith("{", at):
            break
        if at - offset >= MAX_ROW_CHARACTERS:
            window, offset = text[at : at + 2 * MAX_ROW_CHARACTERS], at
        try:
            fields, end = decode_json(window, at - offset)
        except ConfigError as error:
            raise ConfigError(error.problem, file=path, line=line, key=error.key) from None
        except json.JSONDecodeError as error:
            stop = len(window) if error.msg.startswith("Unterminated") else error.pos
            if offset + stop - at > MAX_ROW_CHARACTERS:
                raise ConfigError(TOO_LONG, file=path, line=line) from None
            error = json.JSONDecodeError(error.msg, text, offset + error.pos)
            raise ConfigError(_explain_syntax(error), file=path, line=line) from None
        rows.append(Row(fields, line, at, offset + end))
        at = offset + end
    if (rest := text[at:].rstrip()) != ("]" if listed else ""):
        problem = f'a row is a JSON object, {{"column": …}}, but this starts with `{rest[:3]}`'
        if listed and rest[:1] in "]":
            problem = (
                "there is more after the list's `]`" if rest else "the list has no closing `]`"
            )
        raise ConfigError(problem, file=path, line=line)
    return rows, listed


def _explain_syntax(error: json.JSONDecodeError) -> str:
    cause = error.msg.removesuffix(" at")
    return f"not valid JSON: {cause} at line {error.lineno}, column {error.colno}"


# Finds where a value ends. It keeps no object, so a huge document is not built to be skipped.
_skip: Final = json.JSONDecoder(object_pairs_hook=len, parse_int=len).raw_decode


@dataclass(frozen=True)
class JsonPart:
    """A value in valid JSON text, which is decoded only when it is asked for."""

    text: str
    start: int
    line_ends: list[int]

    @property
    def line(self) -> int:
        return bisect(self.line_ends, self.start) + 1

    @property
    def value(self) -> Any:
        try:
            return decode_json(self.text, self.start)[0]
        except ConfigError as error:
            error.line = self.line
            raise

    @cached_property
    def children(self) -> "dict[str | int, JsonPart] | None":
        text, opening = self.text, self.text[self.start]
        if opening not in "[{":
            return None
        children: dict[str | int, JsonPart] = {}
        at = self.start + 1
        while text[at := _pass(_GAP, text, at)] not in "]}":
            key: str | int = len(children)
            if opening == "{":
                key, at = _skip(text, at)
                at = _pass(_COLON, text, at)
            child = JsonPart(text, at, self.line_ends)
            if children.setdefault(key, child) is not child:
                raise ConfigError("given twice", line=child.line, key=str(key))
            at = _skip(text, at)[1]
        return children


def split_documents(text: str) -> Iterator[JsonPart]:
    """The one value of a JSON file, or each of those in JSON Lines."""
    line_ends = [match.start() for match in re.finditer("\n", text)]
    at = 0
    while (at := _pass(_GAP, text, at)) < len(text):
        document = JsonPart(text, at, line_ends)
        try:
            at = _skip(text, at)[1]
        except json.JSONDecodeError as error:
            raise ConfigError(_explain_syntax(error), line=error.lineno) from None
        except RecursionError:
            raise ConfigError(TOO_DEEP, line=document.line) from None
        yield document


def _pass(separator: re.Pattern[str], text: str, at: int) -> int:
    match = separator.match(text, at)
    return match.end() if match else at
