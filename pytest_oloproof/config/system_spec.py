"""The `system` key, and the System that it describes."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from pytest_oloproof.calls.system import OPTIONS_ATTRIBUTE, System
from pytest_oloproof.config.importing import imported, modules_of
from pytest_oloproof.credentials import (
    SHORTEST_GUESSED,
    Secrets,
    expanded,
    is_credential,
    url_secrets,
    variables_in,
)
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.files.strict import StrictModel
from pytest_oloproof.files.text import read_text
from pytest_oloproof.model.values import digest, plain

_PUBLIC_HEADERS = ("content-type", "accept", "user-agent")


class HttpSpec(StrictModel):
    url: str
    method: Literal["GET", "POST", "PUT", "PATCH"] = "POST"
    headers: dict[str, str] = {}
    output_path: str | None = None
    timeout_s: float | None = Field(default=None, gt=0)
    version: str | None = None

    @field_validator("method", mode="before")
    @classmethod
    def _any_case(cls, method: Any) -> Any:
        return method.upper() if isinstance(method, str) else method


class SystemOptions(StrictModel):
    """What `@system(...)` takes too."""

    name: str | None = None
    version: str | None = None
    config: dict[str, Any] | None = None
    code_paths: list[str] = []
    timeout_s: float = Field(default=120, gt=0)
    cache: bool | None = None
    requests_per_minute: float | None = Field(default=None, gt=0)


class SystemSpec(SystemOptions):
    callable: str | None = Field(default=None, pattern=r"^[\w.]+:[\w.]+$")
    http: HttpSpec | None = None
    recorded: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.callable, self.http, self.recorded)) != 1:
            raise ValueError("give exactly one of `callable`, `http` and `recorded`")
        return self


def described_system(spec: SystemSpec, folder: Path) -> System:
    if spec.callable:
        function, module = imported(spec.callable, folder)
        system = callable_system(function, spec, folder, spec.callable, module)
        return replace(system, imported_from=folder)
    if spec.http:
        return _http_system(spec, spec.http, folder)
    from pytest_oloproof.datasets.recorded import load_recorded

    path = folder / (spec.recorded or "")
    outputs = load_recorded(path)
    settings = {"recorded outputs": digest(read_text(path))}
    return replace(_system(spec, folder, path.stem), recorded=outputs, settings=settings)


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
    system = _system(own.model_copy(update=given), folder, target)
    return replace(system, call=function, modules=(*modules, *filter(None, [module])))


def _system(options: SystemOptions, folder: Path, target: str) -> System:
    return System(
        name=options.name or target,
        version=options.version,
        folder=folder,
        target=target,
        settings={"config": digest(plain(options.config or {}))},
        code_paths=tuple(path for each in options.code_paths for path in _matching(each, folder)),
        timeout_s=options.timeout_s,
        cache=options.cache is True,
        requests_per_minute=options.requests_per_minute,
    )


def _matching(pattern: str, folder: Path) -> list[Path]:
    whole = Path(os.path.normpath(folder / pattern))
    root = Path(whole.anchor)
    found = [whole] if whole.exists() else list(root.glob(str(whole.relative_to(root))))
    if not found:
        raise ConfigError(f"no file matches `{pattern}`", key="code_paths")
    return found


def _http_system(spec: SystemSpec, http: HttpSpec, folder: Path) -> System:
    from pytest_oloproof.calls.http import Endpoint, HttpSystem

    timeout_s = http.timeout_s or spec.timeout_s
    try:
        url = expanded(http.url, "url")
        headers = {name: expanded(text, f"headers.{name}") for name, text in http.headers.items()}
        endpoint = Endpoint(url, headers, timeout_s, http.method)
    except ConfigError as error:
        error.key = f"http.{error.key}"
        raise
    private = [name for name in headers if not name.lower().startswith(_PUBLIC_HEADERS)]
    variables = [each for name in private for each in variables_in(http.headers[name])]
    variables += filter(is_credential, variables_in(http.url))
    secrets = [
        # A short value that the file spells out, such as a project's name, is ordinary text.
        *(headers[n] for n in private if is_credential(n) or len(headers[n]) >= SHORTEST_GUESSED),
        *(headers[name].partition(" ")[2] for name in private if is_credential(name)),
        *(os.environ[name].strip() for name in variables),
        *url_secrets(url),
    ]
    # A rotated key is the same system; another tenant or address is not.
    steering = {name: value for name, value in headers.items() if not is_credential(name)}
    system = _system(spec, folder, "http")
    address = Secrets(url_secrets(url)).hidden(url)
    request = digest(address, http.method, http.output_path, steering)
    return replace(
        system,
        call=HttpSystem(endpoint, http.output_path),
        version=spec.version or http.version,
        settings={**system.settings, "http": request},
        timeout_s=timeout_s,
        secrets=tuple(secrets),
    )
