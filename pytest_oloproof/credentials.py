"""Keeping credentials out of everything that is stored or printed."""

import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pytest_oloproof.errors import ConfigError
from pytest_oloproof.values import compact

_CREDENTIAL_NAME = re.compile(
    r"(^|[_-])(api_?key|key|token|secret|password|passwd|credentials?|auth|authorization|cookie)"
    r"(_?\d+|_id)?$|password$|secret",
    re.IGNORECASE,
)
_VARIABLE = re.compile(r"\$\{(\w+)\}")
# Shorter values turn up in ordinary text: POSTGRES_PASSWORD is often "postgres".
_SHORTEST_DECLARED, _SHORTEST_AMBIENT = 6, 16


def is_credential(name: str) -> bool:
    return _CREDENTIAL_NAME.search(name) is not None


def variables_in(template: str) -> list[str]:
    return _VARIABLE.findall(template)


def expanded(template: str, key: str) -> str:
    """The template with each `${NAME}` taken from the environment."""
    for name in variables_in(template):
        if not os.environ.get(name):
            raise ConfigError(f"the environment variable {name} is not set", key=key)
    return _VARIABLE.sub(lambda found: os.environ[found[1]].strip(), template)


def url_secrets(url: str) -> list[str]:
    parts = urlsplit(url)
    in_query = [value for name, value in parse_qsl(parts.query) if is_credential(name)]
    return [unquote(parts.password or ""), *in_query]


class Secrets:
    """The values that suites declare as secret, and the credentials in the environment."""

    def __init__(self, declared: Iterable[str]) -> None:
        ambient = (value for name, value in os.environ.items() if is_credential(name))
        values = {value for value in declared if len(value) >= _SHORTEST_DECLARED}
        values |= {value.strip() for value in ambient if len(value) >= _SHORTEST_AMBIENT}
        self._values = sorted(filter(None, values), key=len, reverse=True)
        self._in_json = [compact(value)[1:-1] for value in self._values]

    def appear_in(self, json_text: str) -> bool:
        return any(value in json_text for value in self._in_json)

    def hidden(self, data: Any) -> Any:
        if isinstance(data, str):
            for value in self._values:
                data = data.replace(value, "[redacted]")
            return data
        if isinstance(data, dict):
            return {self.hidden(key): self.hidden(item) for key, item in data.items()}
        if isinstance(data, list | tuple):
            return [self.hidden(item) for item in data]
        return data

    def safe_json(self, data: Any) -> str:
        text = compact(data)
        return compact(self.hidden(data)) if self.appear_in(text) else text
