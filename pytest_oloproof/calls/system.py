"""What is under test."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS_ATTRIBUTE = "oloproof_system"


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class System:
    name: str
    version: str | None = None
    folder: Path
    call: Callable[[Any], Any] | None = None
    recorded: Mapping[str, Sequence[Any]] | None = None
    target: str = ""  # tells apart two systems of one name
    imported_from: Path | None = None  # the folder that its imports look in first
    modules: tuple[Path, ...] = ()  # where its source starts
    settings: Mapping[str, str] = field(default_factory=dict)  # digests, by label
    code_paths: tuple[Path, ...] = ()
    timeout_s: float = 120
    cache: bool = False
    requests_per_minute: float | None = None
    secrets: tuple[str, ...] = field(default=(), repr=False)

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


@overload
def system(function: F, /) -> F: ...
@overload
def system(**options: Any) -> Callable[[F], F]: ...
def system(function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
    """Give a callable the options of a suite file's `system`. It stays callable as it was."""

    def declare(function: F) -> F:
        setattr(function, OPTIONS_ATTRIBUTE, options)
        return function

    return declare if function is None else declare(function)
