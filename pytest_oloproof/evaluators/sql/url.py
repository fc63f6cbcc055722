"""A database named by a SQLAlchemy URL, which may hold `${NAME}` and `{input.x}`."""

import os
import re
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote

from pytest_oloproof.credentials import expanded
from pytest_oloproof.errors import ConfigError, shown_path
from pytest_oloproof.evaluators.sql.query import Limits, Result, Target, Unreachable
from pytest_oloproof.evaluators.sql.sandbox import Sandbox
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.values import ABSENT, excerpt, pick

# Not urlsplit: SQLAlchemy lets a password hold a bare / ? or #.
_URL = re.compile(
    r"(?P<dialect>\w+)(?:\+\w+)?://(?:(?P<user>[^:/]*)(?::(?P<password>.*))?@)?"
    r"(?:\[(?P<ipv6>[^\]]*)\]|(?P<host>[^/:?]*))(?::(?P<port>\d*))?"
    r"(?:/(?P<dbname>[^?]*))?(?:\?(?P<query>.*))?"
)
_SECRETS = (
    re.compile(r"(://[^:/\s]*:)(.*)(?=@)"),
    re.compile(r"((?:password|pwd|token|secret)\w*=)([^&]*)", re.IGNORECASE),
)
_PLACEHOLDER = re.compile(r"\{input\.([^{}]+)\}")
_EXTRAS = {"duckdb": ("duckdb", "duckdb"), "postgresql": ("psycopg", "postgres")}


class UrlDatabase:
    def __init__(self, written: str, folder: Path, limits: Limits) -> None:
        url = _URL.fullmatch(_expanded(written).strip())
        if not url:
            raise refusal("must be a URL such as sqlite:///shop.db or postgresql://user@host/shop")
        self._dialect = supported("postgresql" if url["dialect"] == "postgres" else url["dialect"])
        self._folder, self._sandbox = folder.absolute(), Sandbox(limits)
        options = {key: unquote(url[key] or "") for key in ("user", "password", "port", "dbname")}
        options["host"] = url["ipv6"] or unquote(url["host"])
        options.update(parse_qsl(url["query"] or ""))
        self._name = options.pop("dbname")
        self._options = tuple((key, value) for key, value in options.items() if value)
        if any(_PLACEHOLDER.search(value) for _, value in self._options):
            raise refusal("{input.NAME} may stand only in the database's name or path")
        if unknown := re.search(r"\{[^{}]*\}", _PLACEHOLDER.sub("", self._name)):
            raise refusal(f"{unknown[0]} is no placeholder; write {{input.NAME}} or ${{NAME}}")
        if self._dialect != "postgresql":
            self._name = self._name.removeprefix("file:" if "uri" in options else "")
            if options["host"] or not self._name or self._name.startswith(":memory:"):
                raise refusal(f"must name a file, as in {self._dialect}:///shop.db (three slashes)")

    def check(self) -> None:
        if self._dialect == "postgresql":  # roles belong to the server, so any database tells
            self._run("postgres" if _PLACEHOLDER.search(self._name) else self._name, "SELECT 1")

    def place(self, case: Case) -> str:
        return _PLACEHOLDER.sub(lambda found: _filling(found[1], case), self._name)

    def run(self, case: Case, sql: str) -> Result:
        return self._run(self.place(case), sql)

    def _run(self, name: str, sql: str) -> Result:
        if self._dialect == "postgresql":
            options = (*self._options, ("dbname", name)) if name else self._options
            return self._sandbox.run(Target(self._dialect, options), sql)
        path = self._folder / name
        if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on an overlong name
            raise Unreachable(f"there is no file {shown_path(path)}")
        return self._sandbox.run(Target(self._dialect, (("main", str(path)),)), sql)

    def close(self) -> None:
        self._sandbox.close()


def refusal(problem: str) -> ConfigError:
    return ConfigError(problem, key="database")


def supported(dialect: str) -> str:
    if dialect != "sqlite" and dialect not in _EXTRAS:
        raise refusal(
            f"generated SQL can be kept harmless on sqlite, duckdb and postgresql, but not on "
            f"{dialect}. From Python, pass a function that runs a query as a read-only user: "
            "SqlResult(database=run_query)"
        )
    if dialect in _EXTRAS and not find_spec(_EXTRAS[dialect][0]):
        extra = _EXTRAS[dialect][1]
        raise refusal(f"{dialect} needs an extra: pip install 'pytest-oloproof[{extra}]'")
    return dialect


def without_secrets(text: str) -> str:
    return _with_secrets(text, lambda _: "***")


def _with_secrets(text: str, change: Callable[[str], str]) -> str:
    for pattern in _SECRETS:
        text = pattern.sub(lambda found: found[1] + change(found[2]), text)
    return text


def _expanded(written: str) -> str:
    def literally(secret: str) -> str:
        return expanded(secret, "database", partial(quote, safe=""))

    return expanded(_with_secrets(written, literally), "database", str)


def _filling(path: str, case: Case) -> str:
    value = pick(case.input, path)
    if value is ABSENT:
        raise Unreachable(f"the case has no `input.{path}` to name it")
    if type(value) not in (str, int) or re.search(r"[/\\:\0]|\A\.*\Z", str(value)):
        raise Unreachable(f"`input.{path}` is {excerpt(value)}, which is not a plain name")
    return str(value)
