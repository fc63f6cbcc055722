"""No wrong value in any setting is answered in pydantic's words."""

import re
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel

from pytest_oloproof import ExactMatch, RubricJudge
from pytest_oloproof.config.suite_file import SuiteFile
from pytest_oloproof.config.systems.base import SystemOptions
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.files.document import Document
from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.plugin.marker import Marker
from pytest_oloproof.registry import BUILT_IN

JARGON = re.compile(
    r"Field required|Input should|Extra inputs|Value error|Assertion failed|should (have|match|be)"
    r"|valid (string|integer|number|boolean|list|dictionary)|validation|pydantic|is not valid$"
    r"|\b(function-(after|before|wrap)|constrained-|list\[|dict\[|literal\[)"
)
WRONG = [None, "", "x y", -1, 0, 0.5, 10**9, float("inf"), True, [], [[]], [1, 2, 3], [1], {}]
WRONG += [{"x": []}, {1: 2}, [{"x": 1}], object()]


def list_models(annotation):
    if isinstance(annotation, type) and not get_args(annotation):
        if issubclass(annotation, BaseModel):
            yield annotation
            for field in annotation.model_fields.values():
                yield from list_models(field.annotation)
    else:
        for argument in get_args(annotation):
            yield from list_models(argument)


ROOTS = [SuiteFile, Marker, Policy, SystemOptions]
ROOTS += [*BUILT_IN.evaluators.values(), *BUILT_IN.metrics.values(), *BUILT_IN.systems.values()]
MODELS = sorted({model for root in ROOTS for model in list_models(root)}, key=str)


def explain(model, data):
    try:
        Document.of_keywords(data, Path("a.py"), 1).validate(model)
    except ConfigError as error:
        return error
    return None


def fill_required(model):
    """Values for the required keys, so that their absence does not hide the next error."""
    data = {}
    guesses = ["x", 1, ["x"], {"path": "x"}, [{"id": "x", "metric": "x", "min": 0.5}], "openai"]
    for name, field in model.model_fields.items():
        for guess in guesses if field.is_required() else ():
            data[key := field.alias or name] = guess
            error = explain(model, data)
            if error is None or not (error.key or "").startswith(key):
                break
    return data


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
def test_every_key_with_every_wrong_value(model):
    keys = [field.alias or name for name, field in model.model_fields.items()]
    required = fill_required(model)
    errors = [explain(model, {}), explain(model, required | {"no_such_key": 1})]
    errors += [explain(model, required | {key: value}) for key in keys for value in WRONG]

    assert errors[1].problem.startswith("unknown key; ")
    assert [str(error) for error in errors if error and JARGON.search(str(error))] == []


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (Marker, {"dataset": {"path": "a", "input": {}}}, "dataset.input: must be text or a list"),
        (Marker, {"dataset": {"path": "a", "input": [[]]}}, "dataset.input.0: must be text"),
        (Marker, {"dataset": []}, "dataset: must be a mapping of keys to values"),
        (
            RubricJudge,
            {"provider": "openai", "model": "m", "scale": [1]},
            "scale: the list has too few values",
        ),
        (Marker, {"replicates": 1.5}, "replicates: must be a whole number"),
        (Marker, {"dataset": ""}, "dataset: must not be empty"),
        (
            ExactMatch,
            {"on_execution_error": "Fails"},
            "on_execution_error: must be `missing` or `fail`; did you mean `fail`?",
        ),
    ],
)
def test_the_wording(model, data, message):
    assert str(explain(model, data)) == f"Configuration error: a.py:1: {message}"


def test_options_written_in_python():
    with pytest.raises(ConfigError, match=r"feild: unknown key; did you mean `field`\?"):
        ExactMatch(feild="x")
    with pytest.raises(ConfigError, match="model: this key is required"):
        RubricJudge(provider="openai")
    with pytest.raises(ConfigError, match="the name of a variable") as refusal:
        RubricJudge(provider="openai", model="m", rubric="correct", api_key_env="sk-secret")
    assert "sk-secret" not in str(refusal.value)
