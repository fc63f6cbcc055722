"""Telling whether a user's evaluator is still the same code."""

import ast
import inspect
from collections.abc import Callable
from typing import Any

from pytest_oloproof.model.values import digest


def source_digest(code: Callable[..., Any]) -> str:
    """Comments, layout and decorators aside, since a decorator may list the cases."""
    try:
        source = inspect.getsource(code)
        tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
    except (OSError, TypeError, SyntaxError):
        return digest(getattr(code, "__qualname__", type(code).__qualname__))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.decorator_list = []
    return digest(ast.unparse(tree))
