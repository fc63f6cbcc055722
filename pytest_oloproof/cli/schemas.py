"""`schema`: JSON Schemas of the two YAML files, made from the models that read them."""

import argparse
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from pytest_oloproof.cli.output import show_json
from pytest_oloproof.config.suite_file import FixtureReference, SuiteFile
from pytest_oloproof.config.systems.base import SystemOptions
from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.registry import INSTALLED, Registry

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def schema(options: argparse.Namespace) -> int:
    body = _suite(INSTALLED) if options.kind == "suite" else Policy.model_json_schema()
    show_json(_DIALECT | body)
    return 0


def _suite(registry: Registry) -> dict[str, Any]:
    """A type that the registry lacks is let through, since a conftest.py may add it."""
    evaluators: dict[str, type[BaseModel]] = {**registry.evaluators, "fixture": FixtureReference}
    types = *evaluators.values(), *registry.metrics.values(), *registry.systems.values()
    models: list[Any] = [SuiteFile, SystemOptions, *types]
    references, shared = models_json_schema([(model, "validation") for model in models])

    def take(model: type[BaseModel]) -> Any:
        return shared["$defs"].pop(references[model, "validation"]["$ref"].rpartition("/")[2])

    whole, system = take(SuiteFile), take(SystemOptions)
    keys = whole["properties"]
    # The short forms, which validators expand before the models see them.
    short: dict[str, Any] = {
        "dataset": {"type": "string"},
        "user": {"type": "string"},
        "concurrency": {"type": "integer"},
        "pricing": {"$ref": "#/$defs/Price"},
    }
    keys |= {key: {"anyOf": [keys[key], form]} for key, form in short.items()}
    keys["evaluators"]["items"] = _by_type({name: take(cls) for name, cls in evaluators.items()})
    keys["metrics"]["items"] = _by_type({name: take(cls) for name, cls in registry.metrics.items()})
    for name, cls in registry.systems.items():
        options = take(cls)
        forms = [options["properties"][cls.shorthand]] if cls.shorthand else []
        system["properties"][name] = {"anyOf": [*forms, options, {"type": "null"}]}
    shared["$defs"]["System"] = system | {
        "additionalProperties": True,
        "if": {"anyOf": [{"required": [name]} for name in registry.systems]},
        "then": {"propertyNames": {"enum": list(system["properties"])}},
    }
    keys["system"] = {"$ref": "#/$defs/System"}
    keys["systems"] = {"type": "array", "items": keys["system"], "minItems": 1}
    return {**whole, **shared}


def _by_type(schemas: dict[str, Any]) -> dict[str, Any]:
    """An object whose other keys depend on its `type`."""
    for name, options in schemas.items():
        options["properties"]["type"] = {"const": name}
    return {
        "type": "object",
        "required": ["type"],
        "properties": {"type": {"type": "string", "examples": list(schemas)}},
        "allOf": [
            {"if": {"properties": {"type": {"const": name}}}, "then": options}
            for name, options in schemas.items()
        ],
    }
