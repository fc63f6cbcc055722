"""Statistical release gates for AI systems, as a pytest plugin.

The names are imported on first use, so that the plugin costs nothing where it is not used.
The command imports this before pytest does, which would warn but for: PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_oloproof.calls.system import system as system
    from pytest_oloproof.calls.usage import report_usage as report_usage
    from pytest_oloproof.evaluators.base import Evaluator as Evaluator
    from pytest_oloproof.evaluators.ranking import HitRate as HitRate
    from pytest_oloproof.evaluators.ranking import Mrr as Mrr
    from pytest_oloproof.evaluators.ranking import Ndcg as Ndcg
    from pytest_oloproof.evaluators.ranking import Recall as Recall
    from pytest_oloproof.evaluators.rubric import RubricJudge as RubricJudge
    from pytest_oloproof.evaluators.schema import JsonSchema as JsonSchema
    from pytest_oloproof.evaluators.sql import SqlResult as SqlResult
    from pytest_oloproof.evaluators.text import Contains as Contains
    from pytest_oloproof.evaluators.text import ExactMatch as ExactMatch
    from pytest_oloproof.evaluators.text import Regex as Regex
    from pytest_oloproof.model.case import Case as Case
    from pytest_oloproof.model.judgment import Judgment as Judgment
    from pytest_oloproof.plugin.fixtures import evaluator as evaluator

_HOMES = {
    "Case": "model.case",
    "Contains": "evaluators.text",
    "Evaluator": "evaluators.base",
    "ExactMatch": "evaluators.text",
    "HitRate": "evaluators.ranking",
    "JsonSchema": "evaluators.schema",
    "Judgment": "model.judgment",
    "Mrr": "evaluators.ranking",
    "Ndcg": "evaluators.ranking",
    "Recall": "evaluators.ranking",
    "Regex": "evaluators.text",
    "RubricJudge": "evaluators.rubric",
    "SqlResult": "evaluators.sql",
    "evaluator": "plugin.fixtures",
    "report_usage": "calls.usage",
    "system": "calls.system",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
