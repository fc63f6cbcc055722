"""Commands and counts, as advice writes them."""

import shlex

from pytest_oloproof.gate.verdict import Verdict


def command_text(verdict: Verdict, name: str, *options: str, run: str | None = None) -> str:
    """A command on the verdict's own run, unless another `run` is named."""
    words = [name, run or verdict.saved_as or verdict.run.id, *options]
    return f"`pytest-oloproof {shlex.join(words)}`"


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
