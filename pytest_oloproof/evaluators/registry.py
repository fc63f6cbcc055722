"""The evaluator classes by `type`. Each is imported only when a suite uses it."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from pytest_oloproof.evaluators.base import Evaluator

BUILT_IN = {
    "exact_match": ("text", "ExactMatch"),
    "contains": ("text", "Contains"),
    "regex": ("text", "Regex"),
    "json_schema": ("schema", "JsonSchema"),
    "hit_rate": ("ranking", "HitRate"),
    "recall": ("ranking", "Recall"),
    "mrr": ("ranking", "Mrr"),
    "ndcg": ("ranking", "Ndcg"),
    "sql_result": ("sql", "SqlResult"),
    "rubric_judge": ("rubric", "RubricJudge"),
}


def built_in(kind: str) -> type[Evaluator]:
    module, name = BUILT_IN[kind]
    found: type[Evaluator] = getattr(import_module(f"{__package__}.{module}"), name)
    return found


def rebuilt(criterion: str, definition: Mapping[str, Any], folder: Path) -> Evaluator | None:
    """The evaluator that a stored definition describes, if it is built in and free to run."""
    options = dict(definition)
    kind = options.pop("type")
    if kind not in BUILT_IN or built_in(kind).paid:
        return None
    try:
        return built_in(kind).model_validate(options).bound(criterion, folder)
    except ValueError:  # such as a database that was given as a Python object
        return None
