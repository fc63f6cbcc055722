"""Keeping credentials out of everything that is stored or printed."""

import json
import os
import re
from base64 import b64encode
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from pytest_oloproof.errors import ConfigError
from pytest_oloproof.model.values import compact

_CREDENTIAL_NAME = re.compile(
    r"(^|[_-])(api_?key|key|token|secret|password|passwd|credentials?|auth|authorization|cookie)"
    r"(_?\d+|_id)?$|password$|secret",
    re.IGNORECASE,
)
_VARIABLE = re.compile(r"\$\{(\w+)\}")
# Shorter values turn up in ordinary text: POSTGRES_PASSWORD is often "postgres".
_SHORTEST_DECLARED, SHORTEST_GUESSED = 6, 16
_END = 6  # fewer characters of a secret give nothing away
_ELLIPSES = ("...", "…", r"\u2026")
_REDACTED = "[redacted]"


def is_credential(name: str) -> bool:
    return _CREDENTIAL_NAME.search(name) is not None


def holds_credential(name: str, value: str) -> bool:
    """PROMPT_KEY=short and MAX_TOKEN=512 are settings, whatever their names suggest."""
    surely = re.search("password|passwd|secret|api", name, re.IGNORECASE)
    return is_credential(name) and (bool(surely) or len(value) >= 12)


def variables_in(template: str) -> list[str]:
    return _VARIABLE.findall(template)


def expanded(template: str, key: str, spelt: Callable[[str], str] = str.strip) -> str:
    """The template with each `${NAME}` taken from the environment."""
    for name in variables_in(template):
        if not os.environ.get(name):
            raise ConfigError(f"the environment variable {name} is not set", key=key)
    return _VARIABLE.sub(lambda found: spelt(os.environ[found[1]]), template)


def url_secrets(url: str) -> list[str]:
    parts = urlsplit(url)
    found = [value for name, value in parse_qsl(parts.query) if is_credential(name)]
    if parts.username is not None:
        user, password = unquote(parts.username), unquote(parts.password or "")
        found += [password or user, b64encode(f"{user}:{password}".encode()).decode()]
    return found


class Secrets:
    """The values that suites declare as secret, and the credentials in the environment."""

    def __init__(self, declared: Iterable[str]) -> None:
        self._forms: list[str] = []
        self._ends: tuple[str, ...] = ()
        self.add(declared)

    def add(self, declared: Iterable[str] = ()) -> None:
        """Also takes in what the environment has gained, say from a fixture that loads .env."""
        ambient = (value.strip() for name, value in os.environ.items() if is_credential(name))
        forms = {value for value in declared if len(value) >= _SHORTEST_DECLARED}
        forms |= {value for value in ambient if len(value) >= SHORTEST_GUESSED}
        # As a server may echo them, and as that echo stands in our own JSON.
        forms |= {quote(each, safe="", errors="replace") for each in forms}
        forms |= {spelling for each in forms for spelling in _escaped(each)}
        forms |= {_escaped(each)[0] for each in forms}
        self._forms = sorted(forms.union(self._forms), key=len, reverse=True)
        self._ends = tuple({end for each in self._forms for end in (each[:_END], each[-_END:])})

    def appear_in(self, text: str) -> bool:
        return self._redacted(text) != text

    def hidden(self, data: Any) -> Any:
        if isinstance(data, str):
            return self._redacted(data)
        if isinstance(data, dict):
            return {self.hidden(key): self.hidden(item) for key, item in data.items()}
        if isinstance(data, list | tuple):
            return [self.hidden(item) for item in data]
        return data

    def safe_json(self, data: Any) -> str:
        text = compact(data)
        return compact(self.hidden(data)) if self.appear_in(text) else text

    def _redacted(self, text: str) -> str:
        if not any(map(text.__contains__, self._ends)):
            return text
        for form in self._forms:
            text = text.replace(form, _REDACTED)
        # Excerpts, ours and pytest's, can cut a secret short at either end.
        for form, dots in product(self._forms, filter(text.__contains__, _ELLIPSES)):
            if form[:_END] in text or form[-_END:] in text:
                for kept in range(len(form) - 1, _END - 1, -1):
                    text = text.replace(form[:kept] + dots, _REDACTED + dots)
                    text = text.replace(dots + form[-kept:], dots + _REDACTED)
        return text


def _escaped(value: str) -> tuple[str, ...]:
    in_json = compact(value)[1:-1]
    return in_json, in_json.replace("/", r"\/"), json.dumps(value, ensure_ascii=False)[1:-1]
