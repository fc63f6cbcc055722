"""How calls fail, and which failures are worth another try."""

import random
import traceback
from pathlib import Path

_PACKAGE = str(Path(__file__).parents[1])
_LONGEST_PAUSE_S = 120
_MOST_CHARACTERS = 8000


class CallFailed(Exception):
    """A failure that its message explains, so no traceback is kept."""


class Transient(CallFailed):
    """A failure that may pass, such as a rate limit or a dropped connection."""

    def __init__(self, message: str, *, retry_after_s: float = 0, attempts: int = 6) -> None:
        super().__init__(message)
        self.retry_after_s, self.attempts = retry_after_s, attempts

    def pause_after(self, attempt: int) -> float | None:
        """Seconds to wait before the next try, or None to give up."""
        if attempt >= self.attempts or self.retry_after_s > _LONGEST_PAUSE_S:
            return None
        backoff = 0.25 * 2.0 ** (attempt - 1)
        # Not the global generator, which the system or pytest-randomly may have seeded.
        return self.retry_after_s + backoff * random.SystemRandom().uniform(0.5, 1.5)


def described(error: BaseException) -> str:
    """The error on the first line, then the user's part of the traceback."""
    if isinstance(error, CallFailed):
        return str(error)[:_MOST_CHARACTERS]
    headline = "".join(traceback.format_exception_only(error)).strip()
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_PACKAGE)
        and not {"_pytest", "pluggy"} & {*Path(frame.filename).parts}
    ]
    lines = [headline[:_MOST_CHARACTERS], "".join(traceback.format_list(frames[-30:])).rstrip()]
    if error.__cause__ is not None:
        cause = "".join(traceback.format_exception_only(error.__cause__)).strip()
        lines.append(f"Caused by {cause[:_MOST_CHARACTERS]}")
    return "\n".join(filter(None, lines))
