"""Sorting a marked test's parameters into those that name a system and those that make a case."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pytest

from pytest_oloproof.errors import ConfigError, listing, suggestion
from pytest_oloproof.plugin.compat import calls_of, id_parts

_NEVER_A_SYSTEM = {"anyio_backend"}


class ParameterSet(NamedTuple):
    """One of pytest's parameter sets, taken apart."""

    call: Any  # pytest's own record of it
    system_name: str | None
    case_id: str
    case_parameters: dict[str, Any]


def parameter_sets(
    metafunc: pytest.Metafunc,
    axes: Sequence[Sequence[str]],
    systems: Sequence[str] | None,
    *,
    over_cases: bool,
) -> list[ParameterSet]:
    """`axes` has the names that each `parametrize` gave, and `systems` those on the marker."""
    calls = calls_of(metafunc)
    if calls and any(len(id_parts(call)) != len(axes) for call in calls):  # ids are hidden
        axes = [list(calls[0].params)]
        parts = [[call.id] for call in calls]
    else:
        parts = [list(id_parts(call)) for call in calls]
    varying = [names for at, names in enumerate(axes) if len({ids[at] for ids in parts}) > 1]
    chosen = _system_axes(axes, varying, systems, over_cases=over_cases)
    of_system = {name for at in chosen for name in axes[at]}
    return [
        ParameterSet(
            call,
            "-".join(ids[at] for at in chosen) or None,
            "-".join(part for at, part in enumerate(ids) if at not in chosen),
            {name: value for name, value in call.params.items() if name not in of_system},
        )
        for call, ids in zip(calls, parts, strict=True)
    ]


def _system_axes(
    axes: Sequence[Sequence[str]],
    varying: Sequence[Sequence[str]],
    systems: Sequence[str] | None,
    *,
    over_cases: bool,
) -> list[int]:
    if systems is None and over_cases:
        others = (at for at, names in enumerate(axes) if "case" not in names)
        return [at for at in others if axes[at] in varying or {*axes[at]} != _NEVER_A_SYSTEM]
    if systems is None and len(varying) > 1:
        first = listing(f'"{name}"' for name in min(varying, key=len))
        raise ConfigError(
            f"this test crosses {' with '.join(listing(names) for names in varying)}, and a weak "
            f"system would hide among the others. Name the parameters that choose the system, as "
            f"in `systems=[{first}]`, or write `systems=[]` to pool them all",
            key="systems",
        )
    known = [name for names in axes for name in names if name != "case"]
    for name in systems or ():
        if name not in known:
            offer = suggestion(name, known) if known else "it has none"
            raise ConfigError(f"the test has no parameter `{name}`; {offer}", key="systems")
    chosen = [at for at, names in enumerate(axes) if not {*names}.isdisjoint(systems or ())]
    if rest := [name for at in chosen for name in axes[at] if name not in (systems or ())]:
        problem = f"`{rest[0]}` is parametrized together with a system; list it too, or apart"
        raise ConfigError(problem, key="systems")
    return chosen
