"""A digest of an evaluator's own source. Rating keys rest on it, so its values must not change."""

import ast
import inspect
from collections.abc import Callable
from typing import Any

from pytest_oloproof.model.values import digest


def source_digest(code: Callable[..., Any]) -> str:
    """It ignores comments and layout, and decorators too, since one may list the cases."""
    try:
        source = inspect.getsource(code)
        tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
    except (OSError, TypeError, SyntaxError):
        return digest(getattr(code, "__qualname__", type(code).__qualname__))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.decorator_list = []
    return digest(ast.unparse(tree))
