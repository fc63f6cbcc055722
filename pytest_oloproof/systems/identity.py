"""Everything that could change a system's outputs, as digests under labels that users know."""

import hashlib
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from pathlib import Path

from pytest_oloproof.credentials import is_credential
from pytest_oloproof.store.generations import Fingerprint
from pytest_oloproof.systems.reads import ReadWatch, Signature, signature
from pytest_oloproof.systems.sources import Reach, reach
from pytest_oloproof.systems.system import System
from pytest_oloproof.values import digest

_MACHINE_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/run/", "/var/")


class Identity:
    def __init__(
        self, system: System, fixtures: Mapping[str, list[Path]], watch: ReadWatch
    ) -> None:
        """`fixtures` are the project's own that apply to the calls, with their modules."""
        self._system, self._watch = system, watch
        self._digests: dict[tuple[str, Signature], str] = {}
        folders = (system.folder, *system.folder.parents)
        self._project = next((each for each in folders if (each / ".git").exists()), system.folder)
        with watch.muted():
            source = reach(chain(system.modules, *fixtures.values()))
            packages = _packages(frozenset(source.packages))
        self._modules = {str(file) for file in source.files}
        files = self._modules | {str(file) for file in _under(system.code_paths)}
        self.parts = {
            "version": digest(system.version),
            **system.settings,
            **{f"fixture {name}": "applies" for name in fixtures},
            **{self._label(file): self._digest(file) for file in files},
            **{f"${name}": digest(os.environ[name]) for name in _variables(source)},
            **packages,
        }

    def fingerprint(self) -> Fingerprint:
        read, _ = self._used()
        return Fingerprint(
            lineage=digest(self._system.name, self._system.target),
            identity=self.parts,
            lasting=self._system.cache,
            file_digest=lambda label: self._digest(os.path.normpath(self._system.folder / label)),
            read_so_far={
                self._label(path): first[2] / 1e9 if first else 0 for path, first in read.items()
            },
        )

    def files_used(self) -> tuple[dict[str, str], set[str]]:
        """The digests of the files read so far, and the files written."""
        read, written = self._used()
        digests = {
            self._label(path): self._digest(path)
            if first == signature(path) or Path(path).is_dir()
            else "changed meanwhile"
            for path, first in read.items()
        }
        return digests, {self._label(path) for path in written}

    def _used(self) -> tuple[dict[str, Signature], set[str]]:
        read, written = self._watch.used_by(self._modules)
        inputs = {path: first for path, first in read.items() if self._is_input(path)}
        return inputs, written

    def _is_input(self, path: str) -> bool:
        if path in self._modules:
            return False
        if path.startswith((f"{self._project}{os.sep}", f"{tempfile.gettempdir()}{os.sep}")):
            return True
        return not path.startswith((*_MACHINE_FOLDERS, f"{Path.home()}{os.sep}."))

    def _label(self, path: str) -> str:
        """Relative, so that the cache holds in another checkout."""
        same_drive = Path(path).drive == self._system.folder.drive
        return Path(os.path.relpath(path, self._system.folder) if same_drive else path).as_posix()

    def _digest(self, path: str) -> str:
        key = path, signature(path)
        if key not in self._digests:
            with self._watch.muted():
                self._digests[key] = _content_digest(Path(path))
        return self._digests[key]


def _content_digest(path: Path) -> str:
    try:
        if path.is_dir():
            return digest(sorted(each.name for each in path.iterdir() if _is_content(each.name)))
        if not path.is_file():
            return "absent"
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return "unreadable"


def _is_content(name: str) -> bool:
    return name != "__pycache__" and not name.startswith(".")


def _under(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            yield from _under(each for each in path.iterdir() if _is_content(each.name))
        else:
            yield path


def _variables(source: Reach) -> Iterator[str]:
    # pydantic-settings reads a variable for each field, under any prefix.
    fields = source.fields if "pydantic_settings" in source.packages else set()
    endings = tuple(f"_{name.upper()}" for name in fields)
    for name in os.environ:
        named = name in source.words or f"_{name.upper()}".endswith(endings)
        if named and not is_credential(name) and not name.startswith("PYTEST_"):
            yield name


@cache
def _packages(import_names: Collection[str]) -> dict[str, str]:
    """By the hashes of the installed files: a project reinstalled by tox keeps its version."""
    if not import_names:
        return {}
    from importlib.metadata import distributions

    starts = tuple(f"{name}{end}" for name in import_names for end in "/.")
    found: dict[str, str] = {}
    for distribution in distributions():
        record = distribution.read_text("RECORD") or ""
        top_level = (distribution.read_text("top_level.txt") or "").split()
        if any(start in record for start in starts) or set(top_level) & set(import_names):
            files = [row for row in record.splitlines() if row.startswith(starts) and "=" in row]
            if files or set(top_level) & set(import_names):
                content = digest(distribution.version, sorted(files))
                found.setdefault(f"package {distribution.name}", content)
    return found
