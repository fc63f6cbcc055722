"""Finding the rows, and the whole groups, that are copies of each other."""

import re
from collections import Counter
from collections.abc import Hashable

from pytest_oloproof.model.run import SuiteRun
from pytest_oloproof.model.values import digest

Unit = tuple[bool, str]  # a group, or a case that is in none

# Python's default text for an object says nothing of what the object holds.
_OPAQUE = re.compile(r"<(\S+ object|function \S+|bound method .*)>")


def repeat_labels(suite: SuiteRun) -> dict[Unit, int]:
    """A number for each unit that has copies, shared by the units with the same inputs."""
    if suite.repeats == "independent":
        return {}
    inputs: dict[Unit, list[Hashable]] = {}
    for case in suite.cases:
        unknown = case.input is None or (not suite.datasets and _OPAQUE.search(str(case.input)))
        same = case.input if isinstance(case.input, str) else (digest(case.input),)
        inputs.setdefault(case.unit, []).append(object() if unknown else same)
    contents = {unit: frozenset(own) for unit, own in inputs.items()}
    repeated = (content for content, count in Counter(contents.values()).items() if count > 1)
    labels = {content: label for label, content in enumerate(repeated)}
    return {unit: labels[content] for unit, content in contents.items() if content in labels}


def independent_units(suite: SuiteRun) -> list[list[str]]:
    """The case ids of each piece of evidence: a case or a group, together with its copies."""
    labels, units = repeat_labels(suite), dict[Hashable, list[str]]()
    for case in suite.cases:
        units.setdefault(labels.get(case.unit, case.unit), []).append(case.id)
    return list(units.values())
