"""Keeping credentials out of everything that is stored or printed.

A credential is found by its value, when a suite declares it or a variable holds it, or else by
its shape. docs/reference/credentials.md lists the rules.
"""

import json
import os
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from hashlib import pbkdf2_hmac
from io import StringIO
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

from pytest_oloproof.errors import ConfigError
from pytest_oloproof.model.values import compact

REDACTED = "[redacted]"
# Shorter values turn up in ordinary text: POSTGRES_PASSWORD is often "postgres".
_SHORTEST_DECLARED, _SHORTEST_PASSWORD, SHORTEST_GUESSED = 6, 8, 16
_SHORTEST_SCRAP = 6  # fewer characters of a credential give nothing away
_ELLIPSES = ("...", "…", r"\u2026")

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_CREDENTIAL_NAME = re.compile(
    r"(^|[_-])(api_?key|key|token|secret|password|passwd|credentials?|auth|authorization|cookie)"
    r"(_?\d+|_id)?$|password$|secret",
    re.IGNORECASE,
)
_SURE_NAME = re.compile(
    r"(password|passwd|passphrase|[_-]pass|[_-]pwd?|secret|token|(api|secret|access)[_-]?key)"
    r"(_?\d+|_(prod|production|staging|dev|test))?$",
    re.IGNORECASE,
)
_SUGGESTIVE_NAME = re.compile(
    r"passw|secret|credential|apikey|[_-]pwd?$|(^|[_-])(keys?|tokens?|pass|pat|auth|authorization|"
    r"cookie|sig|signature|webhook)(\d|[_-]|$)",
    re.IGNORECASE,
)
_PIECE = re.compile(r"[^\W_]+")
_WORD = re.compile(
    r"(?:[A-Z]?[a-z]{2,14}(?:[A-Z][a-z]{2,14}){0,5}|[A-Z]{1,14})\d{0,2}|\d{1,14}|.{1,4}"
)
_NOT_JUST_WORDS = re.compile(r"[^A-Za-z ._/-]")
_PLACEHOLDER = re.compile(r"\*+|\$\w+|\$?\{.*\}|<.*>|%s|%\(\w+\)s|\[redacted\]")


def is_credential(name: str) -> bool:
    """Whether a header, parameter or variable says who calls, rather than what is asked."""
    return _CREDENTIAL_NAME.search(name) is not None


def holds_credential(name: str, value: str) -> bool:
    """PROMPT_KEY=short and MAX_TOKEN=512 are settings, whatever their names suggest."""
    surely = re.search("password|passwd|secret|api", name, re.IGNORECASE)
    return is_credential(name) and (bool(surely) or len(value) >= 12)


def is_worth_hiding(name: str, value: str) -> bool:
    """Whether a named value is a credential, and unlike enough to ordinary text to be replaced."""
    if len(value) < _SHORTEST_PASSWORD or _PLACEHOLDER.fullmatch(value):
        return False
    is_long = len(value) >= SHORTEST_GUESSED
    if _SURE_NAME.search(name) and not value.startswith("/"):  # INIT_PWD=/app is a folder
        return is_long or (not value.isdigit() and _NOT_JUST_WORDS.search(value) is not None)
    return is_long and _SUGGESTIVE_NAME.search(name) is not None and _looks_random(value)


def _looks_random(value: str) -> bool:
    """False for words and numbers, such as `gpt-4o-mini-2024-07-18` or `/run/secrets/openai`."""
    return not all(map(_WORD.fullmatch, _PIECE.findall(value)))


def variables_in(template: str) -> list[str]:
    return _VARIABLE.findall(template)


def expand_variables(template: str, key: str, spelt: Callable[[str], str] = str.strip) -> str:
    """The template with each `${NAME}` taken from the environment."""
    for name in variables_in(template):
        if not os.environ.get(name):
            raise ConfigError(f"the environment variable {name} is not set", key=key)
    return _VARIABLE.sub(lambda found: spelt(os.environ[found[1]]), template)


def url_secrets(url: str) -> list[str]:
    """The credentials in an HTTP address, and the Basic header that a client makes of them."""
    parts = urlsplit(url)
    found = [value for name, value in parse_qsl(parts.query) if is_credential(name)]
    if parts.username is not None:
        user, password = unquote(parts.username), unquote(parts.password or "")
        found += [password or user, b64encode(f"{user}:{password}".encode()).decode()]
    return found


# Shapes. No pattern takes a quote, so JSON inside a text stays JSON. Each scan stops where the
# next could start, so the time is linear.

# A word also starts after an escape, as in a repr, in JSON or in a URL.
_WORD_START = re.compile(r"(?<![\w-])|(?<=\\[nrt])|(?<=\\u\w{4})|(?<=%\w\w)", re.ASCII)
_KEY_FORMAT = (
    r"(?:sk-|[sr]k_live_|[sr]k_test_|whsec_|gsk_|xai-|pplx-|nvapi-|hf_|r8_|lsv2_|pcsk_|tvly-|"
    r"gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|npm_|pypi-|AIza|ya29\.)[\w-]{20,}+"
    r"|A[KS]IA[A-Z0-9]{16}\b|eyJ[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{10,}+"
)
_LINE_BREAK = r"(?:\s|\\++[nr])++"
_PEM_LINE = (
    r"[A-Za-z0-9+/=]{16,}+|Proc-Type: 4,ENCRYPTED|DEK-Info: [\w,-]++|"
    rf"[A-Za-z0-9+/=]++(?={_LINE_BREAK}-----END)"
)
_URL_PASSWORD = r"""://[^\s:/?#"'\\\[]*+:(?P<value>[^\s/?#"'\\]+)@"""
_QUERY_VALUE = r"(?:[?&;]|\\u0026)(?P<name>[\w-]{1,40}+)=(?P<value>[\w%+/=.~-]++)"
_HEADER_VALUE = (
    r"""(?:[Bb]earer|Basic|Token|(?:api|API|Api)[_-]?(?:key|KEY|Key)\\*+["']?[:=]) ?\\*+["']?"""
    r"(?<![A-Za-z])(?P<value>[\w+/~-][\w+/.~-]{14,}[\w+/~-]=*+)"
)
_PRIVATE_KEY = (
    rf"BEGIN [A-Z ]{{0,12}}PRIVATE KEY(?: BLOCK)?-----(?P<value>(?:{_LINE_BREAK}(?:{_PEM_LINE}))++)"
)
_PASSWORD_VALUE = r"(?:[Pp]assword|PASSWORD|;P[Ww][Dd])=(?P<value>[\w%+/.~!@#$^*-]++)"


def _is_token(found: re.Match[str]) -> bool:
    """False for a long word too, as in "Basic responsibilities"."""
    return _looks_random(found["value"]) and re.search(r".[\dA-Z]", found["value"]) is not None


def _is_key(found: re.Match[str]) -> bool:
    """Checked here, because a pattern that opens with a lookbehind is tried at every character."""
    return _WORD_START.match(found.string, found.start()) is not None and _is_token(found)


def _is_password(found: re.Match[str]) -> bool:
    """In a URL any password counts. Elsewhere `password=db_password` is more likely code."""
    in_url = found[0][0] in ":;" or found.string.endswith(("?", "&", ";"), 0, found.start())
    is_plain = not _NOT_JUST_WORDS.search(found["value"])
    return (in_url or not is_plain) and not _PLACEHOLDER.fullmatch(found["value"])


def _is_secret_parameter(found: re.Match[str]) -> bool:
    is_cursor = re.search("page|next|cursor|continuation", found["name"], re.IGNORECASE)
    return not is_cursor and is_worth_hiding(found["name"], found["value"])


# Each with its clues: it cannot match a text that has none. A clue opens with a fixed character,
# which `re` finds about a hundred times faster than it tries a choice of openings.
_KEY_CLUES = (
    *(r"-(?<=[a-z]-)[\w-]{20}", r"_(?<=[a-z\d]_)[\w-]{20}"),
    *("AIza", r"ya29\.", "IA[A-Z0-9]{16}", r"\.eyJ"),
)
_SHAPES = [
    (_PRIVATE_KEY, _is_token, ("PRIVATE KEY",)),
    (_URL_PASSWORD, _is_password, ("://",)),
    (f"(?a)(?P<value>{_KEY_FORMAT})", _is_key, _KEY_CLUES),
    (f"(?a){_QUERY_VALUE}", _is_secret_parameter, (r"=(?<=[\w-]=)[\w%+/=.~-]{8}",)),
    (f"(?a){_PASSWORD_VALUE}", _is_password, ("=(?<=[Dd]=)",)),
    (f"(?a){_HEADER_VALUE}", _is_token, ("rer(?<=earer)", "Basic", "Token", "pi[-_Kk]", "API")),
]
_compile = cache(re.compile)  # on first use, since most runs meet no clue


def _hide_shapes(text: str) -> str:
    for shape, is_credential_match, clues in _SHAPES:
        if not any(_compile(clue).search(text) for clue in clues):
            continue
        kept, end = [], 0
        for found in filter(is_credential_match, _compile(shape).finditer(text)):
            kept.append(text[end : found.start("value")])
            end = found.end("value")
        if kept:
            text = REDACTED.join([*kept, text[end:]])
    return text


# Every shape, and most known values, have a long stretch without a space or a quote. Prose has
# few of those, and `bytes.translate` and `find` locate them far faster than a pattern can.
_MARKS = bytes(32 < byte < 127 and byte not in b'"?' for byte in range(256))
_STRETCH = b"\1" * 15
_LEAD_IN = 16  # room for what announces a credential, such as `Bearer `


def _mark_stretches(text: str) -> bytes:
    return text.encode("ascii", "replace").translate(_MARKS)


def _cut_to_stretches(text: str) -> str:
    """The long unbroken stretches of a text, each with the characters that lead up to it."""
    marks, parts, end = _mark_stretches(text) + b"\0", [], 0
    while (start := marks.find(_STRETCH, end)) >= 0:
        start, end = max(start - _LEAD_IN, end), marks.find(0, start) + 1
        parts.append(text[start:end])
    return "".join(parts)


class _KnownValues:
    """A fixed set of credentials, in each spelling that a server, a repr or JSON gives them."""

    def __init__(self, values: frozenset[str]) -> None:
        self.count = len(values)
        forms = set(values)
        forms |= {quote(each, safe="", errors="replace") for each in values}
        forms |= {quote_plus(each, errors="replace") for each in values}
        forms |= {spelling for each in forms for spelling in _spell_escaped(each)}
        forms |= {compact(each)[1:-1] for each in forms}
        self._forms = sorted(forms, key=len, reverse=True)
        self._unbroken = [each for each in forms if _is_one_stretch(each)]
        self._others = list(forms.difference(self._unbroken))

    def appear_in(self, text: str, stretches: str) -> bool:
        return (
            any(map(stretches.__contains__, self._unbroken))
            or any(map(text.__contains__, self._others))
            or self._hide_scraps(text) != text
        )

    def replace(self, text: str, mask: Callable[[str], str]) -> str:
        for form in filter(text.__contains__, self._forms):
            text = text.replace(form, mask(form))
        return text

    def hide(self, text: str) -> str:
        return self._hide_scraps(self.replace(text, lambda _: REDACTED))

    def _hide_scraps(self, text: str) -> str:
        """Excerpts, ours and pytest's, can cut a credential short at either end."""
        for dots in _ELLIPSES if self._forms else ():
            if dots[0] in text and dots in text:
                parts, longest = text.split(dots), len(self._forms[0])
                edges = "".join(part[:longest] + part[-longest:] for part in parts)
                for form in self._forms:
                    if form[:_SHORTEST_SCRAP] in edges:
                        parts[:-1] = [_hide_start_of(form, part) for part in parts[:-1]]
                    if form[-_SHORTEST_SCRAP:] in edges:
                        parts[1:] = [_hide_end_of(form, part) for part in parts[1:]]
                text = dots.join(parts)
        return text


@cache
def _make_tag(value: str) -> str:
    """The hash is slow and short, which makes it a poor means of guessing a weak password."""
    hashed = pbkdf2_hmac("sha256", value.encode(errors="replace"), b"pytest-oloproof", 100_000)
    return f"[redacted:{hashed[:3].hex()}]"


def _is_one_stretch(form: str) -> bool:
    return len(form) >= len(_STRETCH) and all(_mark_stretches(form))


def _spell_escaped(value: str) -> tuple[str, ...]:
    in_json = compact(value)[1:-1]
    unicode_json = json.dumps(value, ensure_ascii=False)[1:-1]
    return in_json, in_json.replace("/", r"\/"), unicode_json, repr(value)[1:-1]


def _hide_start_of(form: str, before_dots: str) -> str:
    at = max(len(before_dots) - len(form), 0) - 1
    while (at := before_dots.find(form[:_SHORTEST_SCRAP], at + 1)) >= 0:
        if form.startswith(before_dots[at:]):
            return before_dots[:at] + REDACTED
    return before_dots


def _hide_end_of(form: str, after_dots: str) -> str:
    end = len(form) + 1
    while (at := after_dots.rfind(form[-_SHORTEST_SCRAP:], 0, end - 1)) >= 0:
        end = at + _SHORTEST_SCRAP
        if form.endswith(after_dots[:end]):
            return REDACTED + after_dots[end:]
    return after_dots


class Secrets:
    """Finds and hides credentials. Threads may share one: it only ever gains values."""

    def __init__(self, declared: Iterable[str] = ()) -> None:
        self._values: set[str] = set()
        self._known = _KnownValues(frozenset())
        self._environment: dict[Any, Any] = {}
        self._folders: set[Path] = set()
        self._names: set[str] = set()
        self.add(declared)

    def add(self, declared: Iterable[str] = ()) -> None:
        """Takes in these values, and the credentials that the environment holds just now."""
        self._values.update([value for value in declared if len(value) >= _SHORTEST_DECLARED])
        self._refresh()

    def add_folder(self, folder: Path) -> None:
        """Takes in the `.env` files in and above this folder and the working directory."""
        for start in (folder.absolute(), Path.cwd()):
            for each in {start, *start.parents} - self._folders:
                for path in _list_env_files(each):
                    self._add_variables(_read_env_file(path))
                self._folders.add(each)

    def keep(self, names: Iterable[str]) -> None:
        """Exempts the ids and names that join results to cases, whatever they look like."""
        self._names.update(names)

    def known_values(self) -> frozenset[str]:
        """Each known value, as it was given."""
        self._refresh()
        return frozenset(self._values)

    def holds_known(self, text: str) -> bool:
        """Whether the text holds a known value. What only has a credential's shape is not one."""
        return self._refresh().appear_in(text, _cut_to_stretches(text))

    def appear_in(self, text: str) -> bool:
        """Whether the text holds a known value, or something with a credential's shape."""
        stretches = _cut_to_stretches(text)
        if self._refresh().appear_in(text, stretches):
            return True
        suspect = text if stretches and "PRIVATE KEY" in text else stretches
        return bool(suspect) and _hide_shapes(suspect) != suspect

    def hidden(self, data: Any) -> Any:
        """A text, or a copy of JSON data, with `[redacted]` in place of each credential."""
        return self._map_texts(data, self._hide_all)

    def tagged(self, data: Any) -> Any:
        """Like `hidden`, for cases and evaluator definitions, which verdicts compare.

        Different data stays different: each known value gets a tag of its own. Shapes are left
        alone, since in a user's own files they are examples, as in a suite about leaked keys.
        """
        return self._map_texts(data, self._tag_known)

    def safe_json(self, data: Any) -> str:
        text = compact(data)
        return compact(self.hidden(data)) if self.appear_in(text) else text

    def _hide_all(self, text: str) -> str:
        return _hide_shapes(self._refresh().hide(text)) if self.appear_in(text) else text

    def _tag_known(self, text: str) -> str:
        return self._refresh().replace(text, _make_tag) if self.holds_known(text) else text

    def _map_texts(self, data: Any, change: Callable[[str], str]) -> Any:
        if isinstance(data, str):
            return data if data in self._names else change(data)
        if isinstance(data, dict):
            copy: dict[Any, Any] = {}
            for key, item in data.items():
                name = self._map_texts(key, change)
                while name != key and (name in copy or name in data):
                    name = f"{name} ({len(copy) + 1})"  # two hidden keys stay two entries
                copy[name] = self._map_texts(item, change)
            return copy
        if isinstance(data, list | tuple):
            return [self._map_texts(item, change) for item in data]
        return data

    def _refresh(self) -> _KnownValues:
        """The known values, with those of any variable that was set since the last use."""
        # Comparing the dict behind os.environ takes a microsecond; decoding it takes fifty.
        environment: Any = getattr(os.environ, "_data", os.environ)
        if environment != self._environment:
            current = dict(environment)
            changed = current.items() - self._environment.items()
            self._add_variables({os.fsdecode(name): os.fsdecode(text) for name, text in changed})
            self._environment = current
        known = self._known
        if known.count != len(self._values):
            known = self._known = _KnownValues(frozenset(self._values))
        return known

    def _add_variables(self, variables: Mapping[str, str | None]) -> None:
        for name, text in variables.items():
            value = "" if name == "PYTEST_CURRENT_TEST" else (text or "").strip()  # it holds an id
            named = [(name, value)]
            if "://" in value:
                passwords = re.findall(r"://[^\s:/]*+:(\S+?)@(?![^\s/]*@)", value)
                named += [("password", each) for each in (*passwords, *map(unquote, passwords))]
            if "=" in value:  # a query, or a connection string such as `host=db password=...`
                pairs = re.findall(r"(?:^|[?&; ])([\w-]++)=([^&; ]+)", value)
                named += [*pairs, *((key, unquote(each)) for key, each in pairs)]
            self._values.update([each for key, each in named if is_worth_hiding(key, each)])


def _list_env_files(folder: Path) -> list[Path]:
    with suppress(OSError):
        names = [name for name in os.listdir(folder) if ".env" in name]  # noqa: PTH208
        return [
            folder / name
            for name in names
            if name.startswith(".env.") or name.endswith(".env")
            if not re.search("example|sample|template", name)
        ]
    return []


def _read_env_file(path: Path) -> Mapping[str, str | None]:
    from dotenv import dotenv_values

    with suppress(OSError):  # what we cannot read, the system under test cannot read either
        if path.is_file():  # `.env` is also a common name for a virtual environment
            return dotenv_values(stream=StringIO(path.read_text("utf-8-sig", "replace")))
    return {}
