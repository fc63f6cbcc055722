"""How calls fail, and which failures are worth another try."""

import traceback
from pathlib import Path
from typing import Any

from pytest_oloproof.errors import CallFailed as CallFailed
from pytest_oloproof.errors import TransientFailure as TransientFailure
from pytest_oloproof.model.values import plain

_PACKAGE = str(Path(__file__).parents[1])
_MOST_CHARACTERS = 8000


class RateLimited(TransientFailure):
    """A server that is up but asks us to slow down, so it is worth a longer wait."""


class Unreadable(TransientFailure):
    """A judge's reply with no verdict in it. Each is paid for, so there is one more try."""


def format_error(error: BaseException) -> str:
    """The error on the first line, then the user's part of the traceback."""
    if isinstance(error, CallFailed):
        return _cut(str(error))
    headline = "".join(traceback.format_exception_only(error)).strip()
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_PACKAGE)
        and not {"_pytest", "pluggy"} & {*Path(frame.filename).parts}
    ]
    lines = [_cut(headline), "".join(traceback.format_list(frames[-30:])).rstrip()]
    if error.__cause__ is not None:
        cause = "".join(traceback.format_exception_only(error.__cause__)).strip()
        lines.append(f"Caused by {_cut(cause)}")
    return "\n".join(filter(None, lines))


def _cut(text: str) -> str:
    """The ellipsis is how redaction knows a secret that has lost its end."""
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"


def as_output(returned: Any) -> Any:
    """As JSON data. Text such as `<generator object …>` would pass any check for what is absent."""
    return plain(returned, _text_of)


def _text_of(value: object) -> str:
    text, kind = str(value), type(value)
    if kind.__str__ is object.__str__ and text.startswith("<"):
        raise CallFailed(
            f"The output holds a {kind.__name__}, which is not data; return its content"
        )
    return text


def _pause_after(self: TransientFailure, attempt: int) -> float | None:
    last = 2 if isinstance(self, Unreadable) else 6
    if attempt >= last or self.retry_after_s > 120:
        return None
    return self.retry_after_s + 0.25 * 2.0 ** (attempt - 1)


# Only calls/pool.py asks a failure for its pause; this goes when that moves to `Retries`.
TransientFailure.pause_after = _pause_after  # type: ignore[attr-defined]
