"""What a module's source reaches: project modules, installed packages and variable names."""

import ast
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pytest_oloproof.calls.reads import is_library

_OURS = {"pytest", "_pytest", "pytest_oloproof"}
_IMPORTERS = {"import_module", "__import__"}


@dataclass(slots=True)
class Reach:
    files: dict[Path, str] = field(default_factory=dict)  # with a digest of each
    packages: set[str] = field(default_factory=set)  # by import name
    words: set[str] = field(default_factory=set)  # strings that could name a variable
    fields: set[str] = field(default_factory=set)  # annotated names, as settings classes have
    options: set[str] = field(default_factory=set)  # pytest's, such as one that turns a mock off
    dynamic: bool = False  # it imports modules that it does not name


def reach(modules: Iterable[Path]) -> Reach:
    """Follows imports in the source, since those inside functions have not run yet."""
    found, waiting = Reach(), list(modules)
    while waiting:
        file = waiting.pop()
        if file not in found.files:
            waiting += filter(Path.is_file, [file.parent / "__init__.py"])
            for name in scan(file, found):
                waiting += _resolve(name, file, found)
    return found


def is_test_module(file: Path) -> bool:
    return file.name == "conftest.py" or file.match("test_*.py") or file.match("*_test.py")


def scan(file: Path, found: Reach) -> set[str]:
    """Add what this one file holds, and return the names that it imports."""
    source = b""
    try:
        tree = ast.parse(source := file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        tree = ast.Module([], [])  # compiled, or nothing could import it: its bytes still count
    else:
        if is_test_module(file):
            _drop_judging(tree)
            source = ast.unparse(tree).encode(errors="replace")
    found.files[file] = hashlib.sha256(source).hexdigest()[:32]
    imports: set[str] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Constant(value=str(text)) if len(text) < 100:
                found.words.add(text)
            case ast.AnnAssign(target=ast.Name(id=name)):
                found.fields.add(name)
            case ast.Import(names=names):
                imports.update(alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                package = "." * level + (f"{module}." if module else "")
                imports.update(package + alias.name for alias in names)
            case ast.Attribute(value=ast.Attribute(attr="option"), attr=name):
                found.options.add(name)
            case ast.Call(args=[ast.Constant(str(name)), *_]) if _called(node) == "getoption":
                found.options.add(name)
            case ast.Call(args=[ast.Constant(str(name))]) if _called(node) in _IMPORTERS:
                imports.add(name)
            case ast.Call() if _called(node) in _IMPORTERS:
                found.dynamic = True
    return imports


def _drop_judging(scope: ast.Module | ast.ClassDef) -> None:
    """Evaluators and the bodies of tests run after the call, so editing them changes no output."""
    for node in list(scope.body):
        match node:
            case ast.ClassDef():
                _drop_judging(node)
            case ast.ImportFrom(module="pytest_oloproof"):
                scope.body.remove(node)
            case ast.Assign(value=ast.Call() as call) if _called(call) == "evaluator":
                scope.body.remove(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                marks = {_called(each) for each in node.decorator_list}
                if "evaluator" in marks:
                    scope.body.remove(node)
                elif node.name.startswith("test") and "fixture" not in marks:
                    node.body, node.args.args, node.args.defaults = [ast.Pass()], [], []


def _called(node: ast.expr) -> str | None:
    callee = node.func if isinstance(node, ast.Call) else node
    return getattr(callee, "attr", None) or getattr(callee, "id", None)


def _resolve(name: str, importer: Path, found: Reach) -> list[Path]:
    steps = name.lstrip(".").split(".")
    if level := len(name) - len(name.lstrip(".")):
        package = importer.joinpath(*[os.pardir] * level)
        return _files_along(Path(os.path.normpath(package)), steps)
    if steps[0] in _OURS:
        return []
    # Beside the importer as well, since two suites may each have their own `app`.
    beside = next(each for each in importer.parents if not (each / "__init__.py").exists())
    files = [] if is_library(f"{beside}{os.sep}") else _files_along(beside, steps)
    if steps[0] in sys.stdlib_module_names:
        return files
    for location in _locations(steps[0]):
        if is_library(location):
            found.packages.add(steps[0])
        elif Path(location).is_dir():
            files += _files_along(Path(location).parent, [Path(location).name, *steps[1:]])
        else:
            files.append(Path(location))
    return files


def _locations(top_level: str) -> list[str]:
    try:
        spec = importlib.util.find_spec(top_level)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    return list(spec.submodule_search_locations or filter(None, [spec.origin]))


def _files_along(folder: Path, steps: list[str]) -> list[Path]:
    """The files that importing `a.b.c` from this folder runs."""
    files: list[Path] = []
    for step in steps:
        folder = folder / step
        files += filter(Path.is_file, [folder / "__init__.py", Path(f"{folder}.py")])
    return files
