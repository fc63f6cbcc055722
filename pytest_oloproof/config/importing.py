"""Finding the user's code."""

import functools
import importlib
import inspect
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_oloproof.calls.reads import is_library
from pytest_oloproof.credentials import Secrets
from pytest_oloproof.errors import ConfigError, shown_path, suggestion


def imported(target: str, folder: Path) -> tuple[Callable[[Any], Any], Path | None]:
    """The callable that `module:attr` names, as seen from `folder`, and its module's file."""
    module_name, _, attribute = target.partition(":")
    put_first(folder)
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        problem = f"cannot import `{module_name}`: {type(error).__name__}: {error}{_place(error)}"
        raise ConfigError(Secrets(()).hidden(problem), key="callable") from None
    found: Any = module
    for step in attribute.split("."):
        if not hasattr(found, step):
            public = [name for name in dir(found) if not name.startswith("_")]
            problem = f"`{module_name}` has no `{step}`; {suggestion(step, public)}"
            raise ConfigError(problem, key="callable")
        found = getattr(found, step)
    if not callable(found):
        raise ConfigError(f"`{target}` is not callable", key="callable")
    return found, _file_of(module)


def modules_of(function: Any) -> list[Path]:
    """The files that define a callable, through partials, decorators and instances."""
    if isinstance(function, functools.partial):
        return modules_of(function.func)
    layers = [inspect.unwrap(function), function, getattr(function, "__self__", None)]
    files = (_file_of(sys.modules.get(getattr(each, "__module__", None) or "")) for each in layers)
    return list(dict.fromkeys(filter(None, files)))


def importable_name(function: Any) -> str | None:
    """None for a lambda, a closure or an instance, which its module's source does not define."""
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    name = getattr(function, "__qualname__", "")
    return name if getattr(module, name, None) is function else None


def _file_of(module: object) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file) if file else None


def put_first(folder: Path) -> None:
    """Two suites may each have an `app.py`, and each must get its own, in its calls as well."""
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    importlib.invalidate_caches()
    local = {path.stem for path in folder.glob("*.py")} - {"conftest"}
    local |= {path.parent.name for path in folder.glob("*/*.py")}
    local = {name for name in local if not _is_outranked(folder, name)}
    families: dict[str, dict[str, ModuleType]] = defaultdict(dict)
    for name, module in list(sys.modules.items()):
        if (top_level := name.partition(".")[0]) in local:
            families[top_level][name] = module
    for top_level in local:
        homes = {_home(name, module) for name, module in families[top_level].items()} - {None}
        if homes and folder not in homes:
            _set_aside()[homes.pop(), top_level] = families[top_level]
            for name in families[top_level]:
                del sys.modules[name]
        sys.modules.update(_set_aside().pop((folder, top_level), {}))


def _is_outranked(folder: Path, name: str) -> bool:
    """A bare folder, such as tests/app, loses to a package of that name anywhere on the path."""
    bare = not (folder / name / "__init__.py").exists() and not (folder / f"{name}.py").exists()
    return bare and _file_of(sys.modules.get(name)) is not None


@functools.cache
def _set_aside() -> dict[tuple[Path | None, str], dict[str, ModuleType]]:
    """The other half of `sys.modules`: a second import would lose a module's state and mocks."""
    return {}


def _home(name: str, module: ModuleType) -> Path | None:
    """The folder from which a project's module was imported."""
    if (file := _file_of(module)) is None or is_library(str(file)):
        return None
    depth = name.count(".") + (file.stem == "__init__")
    return file.parents[min(depth, len(file.parents) - 1)]


def _place(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not is_library(frame.filename)]
    return f" ({shown_path(own[-1].filename)}:{own[-1].lineno})" if own else ""
