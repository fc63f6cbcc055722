"""A run as one portable file: JSON, a line for each case and result, so that git can diff it."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_oloproof.errors import ConfigError
from pytest_oloproof.files.atomic import write_atomically
from pytest_oloproof.files.text import read_text
from pytest_oloproof.model.run import Run, SuiteRun
from pytest_oloproof.model.values import compact
from pytest_oloproof.store import codec

FORMAT = 1
_MARK = "pytest_oloproof_run"


def save_run(run: Run, path: Path) -> None:
    write_atomically(path, saved_text(run).encode())


def load_saved(path: Path) -> Run:
    return from_saved_text(read_text(path), path)


def saved_text(run: Run) -> str:
    suites = ",\n".join(map(_suite_text, run.suites))
    content = f'"run":{compact(codec.run_header(run))},\n"suites":[\n{suites}]}}\n'
    return f'{{"{_MARK}":{FORMAT},"checksum":"{_checksum(content)}",\n{content}'


def from_saved_text(text: str, path: Path | None = None) -> Run:
    try:
        data = json.loads(text)
        if data[_MARK] != FORMAT:
            problem = f"this saved run has format {data[_MARK]}; upgrade pytest-oloproof"
            raise ConfigError(problem, file=path)
        # A merge or a hand can drop a failure and leave valid JSON.
        if data["checksum"] != _checksum(text[text.index('"run"') :]):
            problem = "it has been edited or merged since it was saved; save it again"
            raise ConfigError(problem, file=path)
        suites = (codec.suite_from(s["suite"], s["cases"], s["results"]) for s in data["suites"])
        return codec.run_from(data["run"], suites)
    except json.JSONDecodeError as error:
        problem = f"not a whole saved run ({error.msg})"
        raise ConfigError(problem, file=path, line=error.lineno) from error
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ConfigError("not a run as --oloproof-save writes it", file=path) from error


def _checksum(content: str) -> str:
    """Blind to white space, which git and formatters change."""
    return hashlib.sha256(content.encode().translate(None, b" \t\r\n")).hexdigest()[:16]


def _suite_text(suite: SuiteRun) -> str:
    cases = _lines(codec.case_row(case) for case in suite.cases)
    results = _lines(codec.result_row(result, details=False) for result in suite.results)
    header = compact(codec.suite_header(suite))
    return f'{{"suite":{header},\n"cases":[\n{cases}],\n"results":[\n{results}]}}'


def _lines(rows: Iterator[Any]) -> str:
    return ",\n".join(map(compact, rows))
