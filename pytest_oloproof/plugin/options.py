"""The command-line options."""

from __future__ import annotations

import argparse
from typing import Any

import pytest

SUITE_FILE = "oloproof.yaml"


def _positive(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1024:
        raise argparse.ArgumentTypeError("must be a whole number from 1 to 1024")
    return int(text)


def _path(text: str) -> str:
    if not text:  # as from an unset variable in CI, which must not switch the gate off
        raise argparse.ArgumentTypeError("must not be empty")
    return text


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise argparse.ArgumentTypeError("must be like 2/4, for the second of four shards")
    return int(index), int(count)


_OPTIONS: dict[str, dict[str, Any]] = {
    "policy": {
        "metavar": "PATH",
        "type": _path,
        "help": "decide this policy; runs the oloproof.yaml beside it",
    },
    "suite": {"metavar": "PATH", "action": "append", "help": "run this suite file (repeatable)"},
    "baseline": {"metavar": "RUN", "help": "the run or saved file that comparisons are against"},
    "save": {"metavar": "PATH", "help": "write this run as one file: a baseline or a shard"},
    "json": {"metavar": "PATH", "help": "write the report as JSON"},
    "markdown": {"metavar": "PATH", "help": "write the report as markdown"},
    "html": {"metavar": "PATH", "help": "write the report as one HTML page"},
    "refresh": {"action": "store_true", "help": "call the system again, whatever the cache holds"},
    "rerun": {
        "choices": ("failed", "errored", "pending"),
        "help": "call the system afresh on just those cases of the latest run",
    },
    "cases": {"metavar": "PATH", "help": "run only the cases in this JSON list of ids"},
    "concurrency": {"metavar": "N", "type": _positive, "help": "system calls in flight, in all"},
    "shard": {"metavar": "K/N", "type": _shard, "help": "run the Kth of N parts of each suite"},
}


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("oloproof", "statistical release gates")
    for name, settings in _OPTIONS.items():
        group.addoption(f"--oloproof-{name}", **settings)


def named_suite_files(options: argparse.Namespace) -> list[str]:
    """Suite files among pytest's own arguments, such as `oloproof.yaml::conv00-t1`."""
    paths = (str(each).partition("::")[0] for each in options.file_or_dir or ())
    return [path for path in paths if path.replace("\\", "/").rpartition("/")[2] == SUITE_FILE]


def is_asked_for(options: argparse.Namespace) -> bool:
    given = any(getattr(options, f"oloproof_{name}", None) for name in _OPTIONS)
    return given or bool(named_suite_files(options))
