"""A Python callable as the system."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from pytest_oloproof.calls.system import OPTIONS_ATTRIBUTE, System
from pytest_oloproof.config.importing import imported, modules_of
from pytest_oloproof.config.systems.base import SystemOptions, SystemType, base_system
from pytest_oloproof.errors import ConfigError


class Function(SystemType):
    """A callable, named as `module:name`."""

    type: ClassVar[str] = "callable"
    shorthand: ClassVar[str] = "target"

    target: str = Field(pattern=r"^[\w.]+:[\w.]+$")

    def build(self, options: SystemOptions, folder: Path) -> System:
        function, module = imported(self.target, folder)
        system = callable_system(function, options, folder, self.target, module)
        return replace(system, imported_from=folder)


def callable_system(
    function: Callable[[Any], Any],
    options: SystemOptions,
    folder: Path,
    target: str,
    module: Path | None,
) -> System:
    """`options` outrank those of `@system`, but the `code_paths` of both count."""
    try:
        own = SystemOptions(**getattr(function, "__dict__", {}).get(OPTIONS_ATTRIBUTE, {}))
    except ValueError as error:
        raise ConfigError(f"@system: {' '.join(str(error).splitlines()[1:3])}") from None
    modules = modules_of(function)
    home = modules[0].parent if modules else folder
    given = options.model_dump(exclude_unset=True, include={*SystemOptions.model_fields})
    given["code_paths"] = [*(str(home / path) for path in own.code_paths), *options.code_paths]
    system = base_system(own.model_copy(update=given), folder, target)
    return replace(system, call=function, modules=(*modules, *filter(None, [module])))
