"""The suite file's data set as questions: groups of phrasings that share a ground truth."""

import json
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import Field

from pytest_oloproof.config.suite_file import SuiteFile
from pytest_oloproof.datasets.editing import add_cases, remove_cases, update_cases
from pytest_oloproof.datasets.loading import load_dataset
from pytest_oloproof.errors import ConfigError, OloproofError
from pytest_oloproof.evaluators.sql import SqlResult
from pytest_oloproof.files.document import Document
from pytest_oloproof.files.strict import StrictModel
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.values import ABSENT, digest, excerpt, pick, plain
from pytest_oloproof.review.ground_truth import Truth

SUITE_FILE = "oloproof.yaml"
_DERIVED_ID = re.compile(r"[0-9a-f]{12}(-\d+)?")


class Phrasing(StrictModel):
    id: str | None = None  # None: it is new
    text: str = Field(pattern=r"\S")


class Edit(StrictModel):
    seen: str | None = None  # the question's digest when the page read it; None: it is new
    group: str = ""
    phrasings: list[Phrasing] = Field(min_length=1)
    # What is None or left out stays as each phrasing has it.
    fields: dict[str, str] = {}  # the input's other fields
    truth: str | None = None


class Questions:
    def __init__(self, folder: Path) -> None:
        self._folder, self._document = folder, Document.read(folder / SUITE_FILE)
        self._suite = self._document.validate(SuiteFile)
        self._cases = load_dataset(self._suite.dataset, folder)
        self._units: dict[tuple[bool, str], list[Case]] = {}
        for case in self._cases:
            self._units.setdefault(case.unit, []).append(case)
        evaluators = sorted(self._suite.evaluators, key=lambda e: e.get("type") != "sql_result")
        self._truth = next(filter(None, map(Truth.of, evaluators)), Truth({}))
        given = self._cases[0].input
        texts = [k for k, v in given.items() if isinstance(v, str)] if type(given) is dict else []
        # The field that holds the wording has the most words in it.
        self._asked: str | None = max(
            texts,
            key=lambda key: sum(str(pick(c.input, key)).count(" ") for c in self._cases[:100]),
            default=None,
        )

    def data(self) -> dict[str, Any]:
        return {
            "suite": self._suite.project,
            "file": self._suite.dataset.path,
            "sql": self._truth.definition.get("type") == "sql_result",
            "callable": self._suite.system.recorded is None,
            "questions": [self._question(cases) for cases in self._units.values()],
        }

    def save(self, edit: Edit) -> str:
        """Returns the id of one phrasing. Rows are removed last, so a crash loses none."""
        before = {case.id: case for case in self._before(edit)}
        group = edit.group.strip() or None
        if group is None and len(edit.phrasings) > 1:
            raise OloproofError("Give the question a name, to tie its phrasings together.")
        if any(case.id not in before for case in self._units.get((True, group or ""), ())):
            raise OloproofError(f"Another question is named {excerpt(group)}.")
        wanted = [replace(case, group_id=group) for case in self._wanted(edit)]
        changes = {
            case.id: changed
            for case in wanted
            if case.id and (changed := _changes(before[case.id], case))
        }
        spec, saved = self._suite.dataset, [case for case in wanted if case.id]
        if new := [case for case in wanted if not case.id]:
            saved += add_cases(spec, self._folder, self._named(new))
        if changes:
            saved += update_cases(spec, self._folder, changes)
        if gone := before.keys() - {case.id for case in wanted}:
            remove_cases(spec, self._folder, gone)
        return saved[-1].id

    def first_case(self, edit: Edit) -> Case:
        return self._wanted(edit)[0]

    def truth_in(self, output: Any) -> str:
        return _text(self._truth.offered_by(output))

    def preview(self, edit: Edit) -> Any:
        options = {key: value for key, value in self._truth.definition.items() if key != "type"}
        evaluator = self._document.validate(SqlResult, ("evaluators",), options)
        case = self.first_case(edit)
        with closing(evaluator.bound("preview", self._folder)) as bound:
            return plain(bound.preview(case, _text(self._truth.of_case(case))))

    def _question(self, cases: Sequence[Case]) -> dict[str, Any]:
        given = cases[0].input if self._asked and isinstance(cases[0].input, dict) else {}
        truths = [_text(self._truth.of_case(case)) for case in cases]
        return {
            "seen": _digest(cases),
            "group": cases[0].group_id or "",
            "phrasings": [{"id": c.id, "text": _text(pick(c.input, self._asked))} for c in cases],
            "fields": [(key, _text(value)) for key, value in given.items() if key != self._asked],
            "truth": truths[0],
            "truths_differ": len(set(truths)) > 1,
        }

    def _before(self, edit: Edit) -> list[Case]:
        found = (each for each in self._units.values() if edit.seen == _digest(each))
        cases = next(found, []) if edit.seen else []
        kept = {each.id for each in edit.phrasings if each.id}
        if (edit.seen and not cases) or kept - {case.id for case in cases}:
            raise OloproofError("This question has changed in the file. Reload the page.")
        return cases

    def _wanted(self, edit: Edit) -> list[Case]:
        """A new phrasing starts from the question's first, and a new question from the file's."""
        before = {case.id: case for case in self._before(edit)}
        model = replace(next(iter(before.values()), Case(input=self._cases[0].input)), id="")
        known = (self._truth.of_case(case) for case in (*before.values(), *self._cases))
        usual = next((each for each in known if each not in (ABSENT, None)), "")
        cases = []
        for phrasing in edit.phrasings:
            case = before.get(phrasing.id or "", model)
            given = _read(phrasing.text, pick(case.input, self._asked))
            if self._asked and isinstance(case.input, dict):
                fields = {k: _read(text, case.input.get(k, "")) for k, text in edit.fields.items()}
                given = {**case.input, **fields, self._asked: given}
            case = replace(case, input=given)
            if edit.truth is not None:
                truth = _read(edit.truth, usual) if edit.truth.strip() else None
                case = replace(case, expected=self._truth.written(case, truth, self._cases))
            cases.append(case)
        return cases

    def _named(self, cases: list[Case]) -> list[Case]:
        """With ids, if the file writes its own."""
        if _DERIVED_ID.fullmatch(self._cases[-1].id):
            return cases
        taken, stem = {case.id for case in self._cases}, cases[0].group_id or "question"
        free = (name for number in count(1) if (name := f"{stem}-{number}") not in taken)
        return [replace(case, id=next(free)) for case in cases]


def _digest(cases: Sequence[Case]) -> str:
    return digest([(case.id, case.group_id, case.input, plain(case.expected)) for case in cases])


def _changes(old: Case, new: Case) -> dict[str, Any]:
    parts = ("input", "expected", "group_id")
    return {part: getattr(new, part) for part in parts if getattr(new, part) != getattr(old, part)}


def _text(value: Any) -> str:
    if value is ABSENT or value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _read(text: str, like: Any) -> Any:
    """The opposite of `_text`, for a value that takes the place of `like`."""
    if like is ABSENT or isinstance(like, str | None):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ConfigError(f"{excerpt(text)} must be JSON, like {excerpt(like)}") from None
