"""Lines for a terminal."""

import textwrap
from collections.abc import Iterator
from typing import Literal, NamedTuple

from pytest_oloproof.model.values import printable

Style = Literal["", "bold", "red", "green", "yellow"]
WIDTH = 80


class Line(NamedTuple):
    """One line of text, and its colour."""

    text: str = ""
    style: Style = ""


def wrapped(text: str, indent: str = "", style: Style = "") -> Iterator[Line]:
    """Commands in backticks are kept whole, so that they can be copied."""
    pieces = printable(text).split("`")
    pieces[1::2] = [piece.replace(" ", "\0") for piece in pieces[1::2]]
    rows = textwrap.wrap(
        "`".join(pieces),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return (Line(row.replace("\0", " "), style) for row in rows)
