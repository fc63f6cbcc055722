"""Noticing that a suite goes on in a test file that pytest left out or skipped."""

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from pathlib import Path

import pytest

from pytest_oloproof.config.suite import Suite
from pytest_oloproof.errors import shown_path
from pytest_oloproof.plugin.compat import test_files

_SUITE = re.compile(r"""\bsuite\s*=\s*("[^"]*"|'[^']*'|[\w.]+)""")
_QUOTES = "'\""


def left_out_parts(
    suites: Sequence[Suite], imported: Container[Path], config: pytest.Config
) -> dict[str, str]:
    """By suite, why some of it may be in a test file that did not run. Goes by the text alone."""
    sources: dict[str, set[Path]] = defaultdict(set)
    for suite in suites:
        sources[suite.name].add(suite.source)
    texts = {file: _text_of(file) for file in test_files(config)} if suites else {}
    named_in = {file: _suites_named_in(texts[file]) for file in sorted(texts)}
    reasons = {}
    for name, files in sources.items():
        own = [_suites_named_in(_text_of(file)) for file in files]
        constants = (each for named in own for each in named if each[0] not in _QUOTES)
        spellings = {*(f"{quote}{name}{quote}" for quote in _QUOTES), *constants}
        stems = "|".join(re.escape(file.stem) for file in files)
        for file, named in named_in.items():
            if file in files:
                continue
            # The name, or the whole marker, may come from another module.
            may_borrow = file not in imported and (
                not all(own)
                or any(each[0] not in _QUOTES for each in named)
                or re.search(rf"^\s*(from|import) .*\b({stems})\b", texts[file], re.MULTILINE)
            )
            if spellings & named or may_borrow:
                verb, shown = "goes" if spellings & named else "may go", shown_path(file)
                reasons[name] = f"The suite {name} {verb} on in {shown}, which did not run."
    return reasons


def _text_of(file: Path) -> str:
    return file.read_text(errors="replace")


def _suites_named_in(text: str) -> set[str]:
    return set(_SUITE.findall(text)) if "oloproof" in text else set()
