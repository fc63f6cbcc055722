"""Telling the checks in a test's body from its calls of the system under test.

Both are plain calls, and an edit to the system must leave a baseline comparable. So a function
counts as a check only where an assertion applies it to the result of another call, as in
`assert fine(answer(q))`, `assert score(out) > 0.8`, `assert tidy(out) == tidy(expected)` or
`check_format(out)`. So do the constants that an assertion names outside the system's call.
"""

import ast
import builtins
from collections import Counter
from collections.abc import Iterator

from pytest_oloproof.evaluators.definitions import Chain, chain_of, chains_in

_CHECKING_VERBS = ("assert", "check", "expect", "verify", "validate")
_ORDERINGS = ast.Lt | ast.LtE | ast.Gt | ast.GtE
_PLAIN_CALLS = {*dir(builtins), *dir(str), *dir(dict)}


def checks_in(test: ast.AST) -> list[Chain]:
    """The dotted names of the functions and constants that judge the result."""
    body = _Body(test)
    found: list[Chain] = []
    for node in ast.walk(test):
        match node:
            case ast.Assert(test=condition):
                found += body.checks(condition, is_verdict=True)
            case ast.Expr(value=ast.Call() as call):
                if "".join(chain_of(call.func)[-1:]).lstrip("_").startswith(_CHECKING_VERBS):
                    found += body.checks(call, is_verdict=True)
    return found


class _Body:
    """A test's local variables: which hold a call's result, and which only name an expression."""

    def __init__(self, test: ast.AST) -> None:
        nodes = list(ast.walk(test))
        uses = Counter(node.id for node in nodes if isinstance(node, ast.Name))
        self._results: set[str] = set()
        self._used_once: dict[str, ast.expr] = {}
        assignments = [node for node in nodes if isinstance(node, ast.Assign | ast.AnnAssign)]
        for node in sorted(assignments, key=lambda node: node.lineno):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if node.value and self._holds_result(node.value):
                self._results |= {chain[0] for each in targets for chain in chains_in(each)}
            if node.value and isinstance(targets[0], ast.Name) and uses[targets[0].id] == 2:
                self._used_once[targets[0].id] = node.value

    def checks(self, node: ast.AST, *, is_verdict: bool) -> Iterator[Chain]:
        """`is_verdict` says that the node's value is a pass or a score, rather than an output."""
        match node:
            case ast.Name(id=name) if name in self._used_once:
                yield from self.checks(self._used_once.pop(name), is_verdict=is_verdict)
            case ast.Name() | ast.Attribute() if chain := chain_of(node):
                if chain[-1].isupper():
                    yield chain
            case ast.Compare(left=left, ops=operators, comparators=others):
                sides = [left, *others]
                called = Counter(
                    chain_of(each.func) for each in sides if isinstance(each, ast.Call)
                )
                yield from (
                    chain
                    for chain, count in called.items()
                    if chain and count > 1 and self._is_given_result(sides, chain)
                )
                is_score = all(isinstance(each, _ORDERINGS) for each in operators)
                for side in sides:
                    yield from self.checks(side, is_verdict=is_score)
            case ast.Call(func=function):
                is_check = is_verdict and any(map(self._holds_result, _arguments(node)))
                if is_check and (chain := chain_of(function)):
                    yield chain
                if is_check or not _may_be_system(node):
                    passes_on = is_verdict and chain_of(function) in (("all",), ("any",))
                    for argument in _arguments(node):
                        yield from self.checks(argument, is_verdict=passes_on)
            case _:
                passes_on = is_verdict and not isinstance(
                    node, ast.Attribute | ast.Subscript | ast.comprehension
                )
                for child in ast.iter_child_nodes(node):
                    yield from self.checks(child, is_verdict=passes_on)

    def _is_given_result(self, sides: list[ast.expr], function: Chain) -> bool:
        """Whether the function gets a result on one side only, unlike a system called twice."""
        calls = [
            each for each in sides if isinstance(each, ast.Call) and chain_of(each.func) == function
        ]
        return len({any(map(self._holds_result, _arguments(call))) for call in calls}) == 2

    def _holds_result(self, node: ast.AST) -> bool:
        return any(
            each.id in self._results if isinstance(each, ast.Name) else _may_be_system(each)
            for each in ast.walk(node)
        )


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _may_be_system(node: ast.AST) -> bool:
    """Whether it is a call, other than of a class, a built-in or a method of text or a dict."""
    if not isinstance(node, ast.Call):
        return False
    name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
    return name not in _PLAIN_CALLS and not name[:1].isupper()
