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

from pytest_oloproof.config.suite_file import SuiteFile, declared_evaluators
from pytest_oloproof.config.system_spec import can_be_called
from pytest_oloproof.datasets.editing import add_cases, remove_cases, update_cases
from pytest_oloproof.datasets.loading import load_dataset
from pytest_oloproof.errors import ConfigError, OloproofError
from pytest_oloproof.evaluators.base import Evaluator
from pytest_oloproof.files.document import Document
from pytest_oloproof.files.strict import StrictModel
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.values import ABSENT, digest, excerpt, pick, plain
from pytest_oloproof.registry import INSTALLED
from pytest_oloproof.review.ground_truth import Truth

SUITE_FILE = "oloproof.yaml"
_DERIVED_ID = re.compile(r"[0-9a-f]{12}(-\d+)?")


class Phrasing(StrictModel):
    """One wording of a question, which is one case."""

    id: str | None = None  # None: it is new
    text: str = Field(pattern=r"\S")


class QuestionEdit(StrictModel):
    """A question as the page's form holds it."""

    seen: str | None = None  # the question's digest when the page read it; None: it is new
    group: str = ""
    phrasings: list[Phrasing] = Field(min_length=1)
    # What is None or left out stays as each phrasing has it.
    fields: dict[str, str] = {}  # the input's other fields
    truth: str | None = None


class Questions:
    """The data set of `oloproof.yaml`, as it was on disk when this was made."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._document = folder, Document.read(folder / SUITE_FILE)
        self._suite = self._document.validate(SuiteFile)
        self._cases = load_dataset(self._suite.dataset, folder)
        self._cases_by_question: dict[tuple[bool, str], list[Case]] = {}
        for case in self._cases:
            self._cases_by_question.setdefault(case.unit, []).append(case)
        evaluators = declared_evaluators(self._document, INSTALLED)
        with_truth = (each for each in evaluators if each.uses_ground_truth)
        self._evaluator = max(with_truth, key=lambda each: each.can_preview, default=Evaluator())
        self._truth = Truth(self._evaluator.truth_location())
        given = self._cases[0].input
        texts = [k for k, v in given.items() if isinstance(v, str)] if type(given) is dict else []
        # The field that holds the wording has the most words in it.
        self._wording_field: str | None = max(
            texts,
            key=lambda key: sum(str(pick(c.input, key)).count(" ") for c in self._cases[:100]),
            default=None,
        )

    def describe(self) -> dict[str, Any]:
        return {
            "suite": self._suite.project,
            "file": self._suite.dataset.path,
            "can_preview": self._evaluator.can_preview,
            "callable": can_be_called(self._document, INSTALLED),
            "questions": [
                self._describe_question(cases) for cases in self._cases_by_question.values()
            ],
        }

    def save(self, edit: QuestionEdit) -> str:
        """Returns the id of one phrasing. Rows are removed last, so a crash loses none."""
        before = {case.id: case for case in self._find_edited(edit)}
        group = edit.group.strip() or None
        if group is None and len(edit.phrasings) > 1:
            raise OloproofError("Give the question a name, to tie its phrasings together.")
        if any(
            case.id not in before for case in self._cases_by_question.get((True, group or ""), ())
        ):
            raise OloproofError(f"Another question is named {excerpt(group)}.")
        wanted = [replace(case, group_id=group) for case in self._apply_edit(edit)]
        changes = {
            case.id: changed
            for case in wanted
            if case.id and (changed := _list_changes(before[case.id], case))
        }
        spec, saved = self._suite.dataset, [case for case in wanted if case.id]
        if new := [case for case in wanted if not case.id]:
            saved += add_cases(spec, self._folder, self._assign_ids(new))
        if changes:
            saved += update_cases(spec, self._folder, changes)
        if gone := before.keys() - {case.id for case in wanted}:
            remove_cases(spec, self._folder, gone)
        return saved[-1].id

    def make_first_case(self, edit: QuestionEdit) -> Case:
        return self._apply_edit(edit)[0]

    def find_truth_in(self, output: Any) -> str:
        return _to_text(self._truth.offered_by(output))

    def preview(self, edit: QuestionEdit) -> Any:
        if not self._evaluator.can_preview:
            raise OloproofError("No evaluator of this suite can preview a ground truth.")
        case = self.make_first_case(edit)
        with closing(self._evaluator.bound("preview", self._folder)) as bound:
            return plain(bound.preview(case, _to_text(self._truth.of_case(case))))

    def _describe_question(self, cases: Sequence[Case]) -> dict[str, Any]:
        given = cases[0].input if self._wording_field and isinstance(cases[0].input, dict) else {}
        truths = [_to_text(self._truth.of_case(case)) for case in cases]
        return {
            "seen": _fingerprint(cases),
            "group": cases[0].group_id or "",
            "phrasings": [
                {"id": c.id, "text": _to_text(pick(c.input, self._wording_field))} for c in cases
            ],
            "fields": [
                (key, _to_text(value)) for key, value in given.items() if key != self._wording_field
            ],
            "truth": truths[0],
            "truths_differ": len(set(truths)) > 1,
        }

    def _find_edited(self, edit: QuestionEdit) -> list[Case]:
        found = (
            each for each in self._cases_by_question.values() if edit.seen == _fingerprint(each)
        )
        cases = next(found, []) if edit.seen else []
        kept = {each.id for each in edit.phrasings if each.id}
        if (edit.seen and not cases) or kept - {case.id for case in cases}:
            raise OloproofError("This question has changed in the file. Reload the page.")
        return cases

    def _apply_edit(self, edit: QuestionEdit) -> list[Case]:
        """A new phrasing starts from the question's first, and a new question from the file's."""
        before = {case.id: case for case in self._find_edited(edit)}
        model = replace(next(iter(before.values()), Case(input=self._cases[0].input)), id="")
        known = (self._truth.of_case(case) for case in (*before.values(), *self._cases))
        usual = next((each for each in known if each not in (ABSENT, None)), "")
        cases = []
        for phrasing in edit.phrasings:
            case = before.get(phrasing.id or "", model)
            given = _from_text(phrasing.text, pick(case.input, self._wording_field))
            if self._wording_field and isinstance(case.input, dict):
                fields = {
                    k: _from_text(text, case.input.get(k, "")) for k, text in edit.fields.items()
                }
                given = {**case.input, **fields, self._wording_field: given}
            case = replace(case, input=given)
            if edit.truth is not None:
                truth = _from_text(edit.truth, usual) if edit.truth.strip() else None
                case = replace(case, expected=self._truth.written(case, truth, self._cases))
            cases.append(case)
        return cases

    def _assign_ids(self, cases: list[Case]) -> list[Case]:
        """The new cases with ids, unless the file's ids are derived from its inputs."""
        if _DERIVED_ID.fullmatch(self._cases[-1].id):
            return cases
        taken, stem = {case.id for case in self._cases}, cases[0].group_id or "question"
        free = (name for number in count(1) if (name := f"{stem}-{number}") not in taken)
        return [replace(case, id=next(free)) for case in cases]


def _fingerprint(cases: Sequence[Case]) -> str:
    return digest([(case.id, case.group_id, case.input, plain(case.expected)) for case in cases])


def _list_changes(old: Case, new: Case) -> dict[str, Any]:
    parts = ("input", "expected", "group_id")
    return {part: getattr(new, part) for part in parts if getattr(new, part) != getattr(old, part)}


def _to_text(value: Any) -> str:
    if value is ABSENT or value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _from_text(text: str, like: Any) -> Any:
    """The opposite of `_to_text`, for a value that takes the place of `like`."""
    if like is ABSENT or isinstance(like, str | None):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ConfigError(f"{excerpt(text)} must be JSON, like {excerpt(like)}") from None
