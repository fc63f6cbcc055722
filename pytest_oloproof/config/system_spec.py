"""The `system` key, and the System that it describes."""

from pytest_oloproof.calls.system import System
from pytest_oloproof.config.suite import locate_errors
from pytest_oloproof.config.systems.base import SystemOptions, SystemType
from pytest_oloproof.errors import NOT_OURS, listing, suggestion
from pytest_oloproof.files.document import Document
from pytest_oloproof.registry import Registry

_OLOPROOF_TOOL_KEYS = ("records", "rag", "simulated_user")


def load_system(declaration: Document, registry: Registry) -> System:
    options, system_type = _read_system(declaration, registry)
    with locate_errors(declaration, "system"):
        return system_type.build(options, declaration.path.parent)


def can_be_called(declaration: Document, registry: Registry) -> bool:
    """False also for a type that only a conftest.py has."""
    types = (
        registry.systems.get(k)
        for k, given in declaration.data["system"].items()
        if given is not None
    )
    return any(each.can_be_called for each in types if each)


def _read_system(declaration: Document, registry: Registry) -> tuple[SystemOptions, SystemType]:
    """Of the keys of `system`, one names its type and the rest are the common options."""
    given, types = declaration.data["system"], registry.systems
    common = {key: value for key, value in given.items() if key in SystemOptions.model_fields}
    if unknown := [key for key in given if key not in common and key not in types]:
        offer = suggestion(str(unknown[0]).lower(), [*SystemOptions.model_fields, *types])
        problem = NOT_OURS if unknown[0] in _OLOPROOF_TOOL_KEYS else f"unknown key; {offer}"
        raise declaration.error(("system", unknown[0]), problem)
    options = declaration.validate(SystemOptions, ("system",), common)
    named = [key for key, value in given.items() if key not in common and value is not None]
    if len(named) != 1:
        choices = listing((f"`{name}`" for name in types), most=20)
        raise declaration.error(("system",), f"give exactly one of {choices}")
    return options, declaration.validate(types[named[0]], ("system", named[0]))
