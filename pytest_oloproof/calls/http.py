"""JSON over HTTP, for systems and judges alike. It tries once; the pool does the retrying."""

import json
import ssl
import threading
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import urlsplit

import requests

from pytest_oloproof.calls.failures import CallFailed, TransientFailure
from pytest_oloproof.calls.usage import report_usage_in
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.model.values import ABSENT, compact, pick, plain

MAX_REPLY_BYTES = 64 * 2**20
_CONNECT_TIMEOUT_S = 10


class Endpoint:
    def __init__(
        self, url: str, headers: Mapping[str, str], timeout_s: float, method: str = "POST"
    ) -> None:
        """Raises ConfigError, with no value in it, for a URL or header that cannot be sent."""
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ConfigError("must be an http:// or https:// address", key="url")
        for name, value in headers.items():
            if not all(text.isascii() and text.isprintable() for text in (name, value)):
                raise ConfigError("must be one line of ASCII text", key=f"headers.{name}")
        self._url, self._method, self._timeout_s = url, method, timeout_s
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {name: value.strip() for name, value in headers.items()}
        # Looked up once: for every request it costs more than the request.
        self._environment = requests.Session().merge_environment_settings(url, {}, True, None, None)
        self._thread = threading.local()

    def send(self, payload: Any) -> str:
        """The body of a successful reply."""
        as_query = self._method == "GET"
        deadline = time.monotonic() + self._timeout_s
        try:
            with self._session().request(
                self._method,
                self._url,
                params=_query(payload) if as_query else None,
                data=None if as_query else compact(payload).encode(),
                headers=self._headers,
                timeout=(min(_CONNECT_TIMEOUT_S, self._timeout_s / 2), self._timeout_s),
                allow_redirects=False,  # a redirect would carry the headers to another host
                **self._environment,
            ) as response:
                body = _body(response, deadline)
        except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError) as error:
            cause = _root_cause(error)
            # A reply that stalled may have been paid for, so it is not asked for again.
            final = time.monotonic() >= deadline or isinstance(cause, ssl.SSLCertVerificationError)
            kind = CallFailed if final else TransientFailure
            raise kind(f"The connection failed: {type(cause).__name__}: {cause}") from None
        except requests.RequestException as error:
            raise CallFailed(f"The request failed: {type(error).__name__}") from None
        status = response.status_code
        if status in (408, 429) or status >= 500:
            raise TransientFailure(
                f"HTTP {status}: {body}", retry_after_s=_retry_after(response.headers)
            )
        if status >= 400:
            raise CallFailed(f"HTTP {status}: {body}")
        if status >= 300:
            raise CallFailed(f"HTTP {status}: redirects are not followed; give the final `url`")
        return body

    def _session(self) -> requests.Session:
        if not hasattr(self._thread, "session"):
            self._thread.session = requests.Session()
            self._thread.session.trust_env = False  # or ~/.netrc would replace Authorization
        session: requests.Session = self._thread.session
        session.cookies.clear()  # each case is asked afresh
        return session


class HttpSystem:
    def __init__(self, endpoint: Endpoint, output_path: str | None) -> None:
        self._endpoint, self._output_path = endpoint, output_path

    def __call__(self, given: Any) -> Any:
        body = self._endpoint.send(plain(given))
        reply = _parsed(body)
        report_usage_in(reply)
        if (output := pick(reply, self._output_path)) is ABSENT:
            raise CallFailed(f"The reply has no `{self._output_path}`: {body}")
        return output


def _parsed(body: str) -> Any:
    try:
        return json.loads(body, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        raise CallFailed(f"The reply is not JSON: {body or '(empty)'}") from None


def _query(payload: Any) -> dict[str, str]:
    fields = payload if isinstance(payload, dict) else {"input": payload}
    return {name: item if isinstance(item, str) else compact(item) for name, item in fields.items()}


def _body(response: requests.Response, deadline: float) -> str:
    body = bytearray()
    for chunk in response.iter_content(2**16):
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            raise CallFailed(f"The reply is over {MAX_REPLY_BYTES // 2**20} MiB")
        if time.monotonic() > deadline:
            raise CallFailed("The reply did not end in time")
    return body.decode("utf-8-sig", errors="replace")


def _retry_after(headers: Mapping[str, str]) -> float:
    """The header holds either seconds or a date."""
    value = headers.get("Retry-After", "0")
    try:
        return max(0.0, float(value))
    except ValueError:
        date = parsedate_tz(value)
        return max(0.0, mktime_tz(date) - time.time()) if date else 0


def _root_cause(error: BaseException) -> BaseException:
    """The outer errors repeat the URL, which may hold a key."""
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return error
