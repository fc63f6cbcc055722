"""`schema`: JSON Schemas of the two YAML files, made from the models that read them."""

import argparse
from typing import Any

from pydantic import BaseModel

from pytest_oloproof.cli.output import show_json
from pytest_oloproof.config.suite_file import FixtureReference, SuiteFile
from pytest_oloproof.evaluators.registry import BUILT_IN, built_in
from pytest_oloproof.gate.policy import Policy

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def schema(options: argparse.Namespace) -> int:
    show_json(_DIALECT | (_suite() if options.kind == "suite" else Policy.model_json_schema()))
    return 0


def _suite() -> dict[str, Any]:
    whole = SuiteFile.model_json_schema()
    keys = whole["properties"]
    # The short forms, which validators expand before the models see them.
    short: dict[str, Any] = {
        "dataset": {"type": "string"},
        "concurrency": {"type": "integer"},
        "pricing": {"$ref": "#/$defs/Price"},
    }
    keys |= {key: {"anyOf": [keys[key], form]} for key, form in short.items()}
    models: dict[str, type[BaseModel]] = {kind: built_in(kind) for kind in BUILT_IN}
    models["fixture"] = FixtureReference
    keys["evaluators"]["items"] = {
        "type": "object",
        "required": ["type"],
        "properties": {"type": {"type": "string", "examples": list(models)}},
        "allOf": [_evaluator(kind, model) for kind, model in models.items()],
    }
    return whole


def _evaluator(kind: str, model: type[BaseModel]) -> dict[str, Any]:
    """Conditional, so that types which plugins add are let through."""
    options = model.model_json_schema()
    options["properties"]["type"] = {"const": kind}
    return {"if": {"properties": {"type": {"const": kind}}}, "then": options}
