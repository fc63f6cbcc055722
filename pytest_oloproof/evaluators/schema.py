"""Checking an output against a JSON Schema."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

from pydantic import ConfigDict, Field

from pytest_oloproof.errors import ConfigError
from pytest_oloproof.evaluators.base import Answer, Evaluator
from pytest_oloproof.files.document import Document
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.judgment import Judgment
from pytest_oloproof.model.values import plain


class JsonSchema(Evaluator):
    """Passes an output that is valid under a JSON Schema."""

    type: ClassVar[str] = "json_schema"
    uses_ground_truth: ClassVar[bool] = False
    can_judge_again: ClassVar[bool] = True
    model_config = ConfigDict(populate_by_name=True)

    # pydantic has a method named `schema`, so the field needs another name.
    source: dict[str, Any] | str = Field(alias="schema")

    @cached_property
    def _schema(self) -> Any:
        if isinstance(self.source, str):
            return plain(Document.read(self._folder / self.source).data)
        return plain(self.source)

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, SchemaError, validators
        from referencing import Registry

        kind = validators.validator_for(self._schema, default=Draft202012Validator)
        try:
            kind.check_schema(self._schema)
        except SchemaError as error:
            raise ConfigError(f"{error.json_path}: {error.message}", key="schema") from None
        return kind(self._schema, registry=Registry())  # an empty registry fetches nothing

    def prepare(self) -> None:
        self._validator  # noqa: B018
        own = {"", *_strings_under("$id", self._schema)}
        for reference in _strings_under("$ref", self._schema):
            target = reference.partition("#")[0]
            if not any(name.endswith(target) for name in own):
                problem = f"`$ref` to {reference} is never fetched; put it under `$defs`"
                raise ConfigError(problem, key="schema")

    def definition(self) -> dict[str, Any]:
        return super().definition() | {"schema": self._schema}

    def judge(self, case: Case, value: Any) -> Answer:
        if (error := next(self._validator.iter_errors(value), None)) is None:
            return True
        return Judgment(False, f"{error.json_path}: {error.message}"[:300])


def _strings_under(key: str, schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(schema.get(key), str):
            yield schema[key]
        schema = list(schema.values())
    for inner in schema if isinstance(schema, list) else ():
        yield from _strings_under(key, inner)
