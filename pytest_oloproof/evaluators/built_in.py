"""The options that every built-in evaluator takes: `parse`, `extract` and `any_of`."""

from pytest_oloproof.evaluators.base import Evaluator


class BuiltIn(Evaluator):
    """These options are not on Evaluator, where they would clash with a subclass's own names."""
