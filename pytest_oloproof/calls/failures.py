"""How calls fail, and which failures are worth another try."""

import random
import traceback
from pathlib import Path
from typing import Any, ClassVar

from pytest_oloproof.model.values import plain

_PACKAGE = str(Path(__file__).parents[1])
_LONGEST_PAUSE_S = 120
_MOST_CHARACTERS = 8000


class CallFailed(Exception):
    """A failure that its message explains, so no traceback is kept."""


class TransientFailure(CallFailed):
    """A failure that may pass, such as a rate limit or a dropped connection."""

    attempts: ClassVar[int] = 6

    def __init__(self, message: str, *, retry_after_s: float = 0) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s

    def pause_after(self, attempt: int) -> float | None:
        """Seconds to wait before the next try, or None to give up."""
        if attempt >= self.attempts or self.retry_after_s > _LONGEST_PAUSE_S:
            return None
        backoff = 0.25 * 2.0 ** (attempt - 1)
        # Not the global generator, which the system or pytest-randomly may have seeded.
        return self.retry_after_s + backoff * random.SystemRandom().uniform(0.5, 1.5)


class Unreadable(TransientFailure):
    """A judge's reply with no verdict in it. Each is paid for, so there is one more try."""

    attempts = 2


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
