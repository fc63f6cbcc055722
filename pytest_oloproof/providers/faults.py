"""What a server's error says: whether to try again, and when."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from pytest_oloproof.model.values import excerpt
from pytest_oloproof.providers.reading import Json, number_at, object_at, objects_at, text_at

# The status that an error would have had, had it not come inside a 200.
_STATUS_OF_CODE = {
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded", "resource_exhausted"), 429),
    **dict.fromkeys(("api_error", "server_error", "internal", "internal_error"), 500),
    **dict.fromkeys(("overloaded_error", "server_is_overloaded", "unavailable"), 503),
    **dict.fromkeys(("timeout_error", "deadline_exceeded"), 504),
}
_PASSING_TROUBLE = re.compile(r"overloaded|(temporarily|service) unavailable|try again", re.I)
_RATE_LIMIT = re.compile(r"rate.limit|too many requests", re.I)
_QUOTA_CODES = frozenset({"insufficient_quota", "billing_hard_limit_reached", "billing_error"})
_QUOTA_MESSAGE = re.compile(
    r"credit balance is too low|reached your specified .*usage limits"  # Anthropic, in a 400
    r"|prepayment credits are depleted|exceeded its monthly spending cap",  # Gemini, in a 429
)


class Fault(NamedTuple):
    """An error that a server answered with."""

    message: str
    transient: bool = False
    rate_limited: bool = False
    quota_spent: bool = False
    retry_after_s: float = 0


def error_in(data: Any) -> Any:
    """The error that a reply's body reports, if any. `"error": null` reports none."""
    body = object_at(data[0] if isinstance(data, list) and len(data) == 1 else data)
    if body.get("error"):
        return body["error"]
    if "error" in (body.get("type"), body.get("object")):
        return body
    return next(filter(None, (each.get("error") for each in objects_at(body, "choices"))), None)


def read_fault(status: int, headers: Mapping[str, str], error: Any, text: str) -> Fault:
    """`error` is what `error_in` found, and `text` is the body, which the message quotes."""
    headers = {name.lower(): value for name, value in headers.items()}
    details = object_at(error)
    said = error if isinstance(error, str) else text_at(details, "message")
    codes = [str(details.get(name)).lower() for name in ("code", "status", "type")]
    if status < 300:
        message = f"HTTP {status} with an error: {excerpt(error, 2000)}"
        status = _implied_status(codes, said)
    else:
        message = f"HTTP {status}: {text}"
    if _QUOTA_CODES & {*codes} or _QUOTA_MESSAGE.search(said) or _is_daily_limit(details):
        return Fault(message, quota_spent=True)
    match headers.get("x-should-retry"):
        case "false":
            return Fault(f"{message} (the server asks for no retry)")
        case advice:
            transient = advice == "true" or status in (408, 429) or status >= 500
    return Fault(message, transient, status == 429, retry_after_s=_delay_s(headers, details))


def _implied_status(codes: list[str], said: str) -> int:
    for code in codes:
        if re.fullmatch("[45][0-9][0-9]", code):
            return int(code)
        if code in _STATUS_OF_CODE:
            return _STATUS_OF_CODE[code]
    return 429 if _RATE_LIMIT.search(said) else 503 if _PASSING_TROUBLE.search(said) else 400


def _is_daily_limit(error: Json) -> bool:
    """Gemini words every 429 as a spent quota; only the quota's id tells a day from a minute."""
    return any(
        "PerDay" in text_at(violation, "quotaId")
        for detail in objects_at(error, "details")
        for violation in objects_at(detail, "violations")
    )


def _delay_s(headers: Mapping[str, str], error: Json) -> float:
    """The first hint that can be read, the most exact first."""
    retry_after = headers.get("retry-after", "")
    hints = [(headers.get("retry-after-ms", ""), 0.001), (retry_after, 1)]
    hints += [(text_at(each, "retryDelay").rstrip("s"), 1) for each in objects_at(error, "details")]
    for hint, unit_s in hints:
        with suppress(ValueError):
            return (number_at(float(hint)) or 0) * unit_s
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return max(0, mktime_tz(date) - time.time())
    return 0
