"""What a module's source reaches: project modules, installed packages and variable names."""

import ast
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_oloproof.systems.reads import is_library

_OURS = {"pytest", "_pytest", "pytest_oloproof"}


@dataclass(slots=True)
class Reach:
    files: set[Path] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)  # by import name
    words: set[str] = field(default_factory=set)  # strings that could name a variable
    fields: set[str] = field(default_factory=set)  # annotated names, as settings classes have


def reach(modules: Iterable[Path]) -> Reach:
    """Follows imports in the source, since those inside functions have not run yet."""
    found, waiting = Reach(), list(modules)
    while waiting:
        file = waiting.pop()
        if file in found.files:
            continue
        found.files.add(file)
        waiting += filter(Path.is_file, [file.parent / "__init__.py"])
        for name in _imports(file, found):
            waiting += _resolve(name, file, found)
    return found


def _imports(file: Path, found: Reach) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return  # a compiled module, or one that nothing could import: its bytes still count
    for node in ast.walk(tree):
        match node:
            case ast.Constant(value=str(text)) if len(text) < 100:
                found.words.add(text)
            case ast.AnnAssign(target=ast.Name(id=name)):
                found.fields.add(name)
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                package = "." * level + (f"{module}." if module else "")
                yield from (package + alias.name for alias in names)
            case ast.Call(func=ast.Attribute(attr="import_module"), args=[ast.Constant(str(name))]):
                yield name


def _resolve(name: str, importer: Path, found: Reach) -> list[Path]:
    steps = name.lstrip(".").split(".")
    if level := len(name) - len(name.lstrip(".")):
        package = importer.joinpath(*[os.pardir] * level)
        return _files_along(Path(os.path.normpath(package)), steps)
    if steps[0] in _OURS:
        return []
    # Beside the importer first, since two suites may each have their own `app`.
    beside = next(each for each in importer.parents if not (each / "__init__.py").exists())
    if not is_library(f"{beside}{os.sep}") and (near := _files_along(beside, steps)):
        return near
    if steps[0] in sys.stdlib_module_names:
        return []
    files: list[Path] = []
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
