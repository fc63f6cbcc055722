"""Everything that could change a system's outputs, as digests under labels that users know."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from pathlib import Path

from pytest_oloproof.calls.reads import ReadWatch, Signature, is_library, signature
from pytest_oloproof.calls.sources import Reach, is_test_module, reach, scan
from pytest_oloproof.calls.system import System
from pytest_oloproof.credentials import holds_credential
from pytest_oloproof.model.values import digest, plain
from pytest_oloproof.store.calls import CHANGED_MEANWHILE, FilesUsed
from pytest_oloproof.store.generations import Fingerprint

_MACHINE_FOLDERS = (
    *("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/var/run/", "/bin/"),
    *(f"/usr{local}/{name}/" for local in ("", "/local") for name in ("bin", "lib", "share")),
)


class Identity:
    def __init__(
        self,
        system: System,
        fixtures: Mapping[str, list[Path]],
        watch: ReadWatch,
        option: Callable[[str], object],
    ) -> None:
        """`fixtures` are the project's own that apply to the calls, with their modules."""
        self._system, self._watch = system, watch
        self._digests: dict[tuple[str, Signature | None], str] = {}
        self._label = cache(self._relative)
        folders = (system.folder, *system.folder.parents)
        root = next((each for each in folders if (each / ".git").exists()), system.folder)
        self._project = f"{root}{os.sep}"
        with watch.muted():
            source = reach(chain(system.modules, *fixtures.values()))
            packages = _packages(frozenset(source.packages))
            listed = [str(file) for file in self._under(system.code_paths)]
        self._modules, self._dynamic = {str(file) for file in source.files}, source.dynamic
        early = (path for path in self._modules & watch.too_early if not is_library(path))
        self.unwatched = sorted(map(self._label, early))
        self.parts = {
            "version": digest(system.version),
            **system.settings,
            **{f"fixture {name}": "applies" for name in fixtures},
            **{self._label(str(file)): content for file, content in source.files.items()},
            **{self._label(file): self._digest(file) for file in listed},
            **{f"option {name}": digest(plain(option(name))) for name in source.options},
            **_variables(source),
            **packages,
        }

    def fingerprint(self) -> Fingerprint:
        files = {path: signature(path) for path in self._used()[0]}
        return Fingerprint(
            lineage=digest(self._system.name, self._system.target),
            identity=self.parts,
            lasting=self._system.cache and not self.unwatched,
            file_digest=lambda label: self._digest(os.path.normpath(self._system.folder / label)),
            read_so_far={
                self._label(path): seen.changed_ns / 1e9 if seen else 0
                for path, seen in files.items()
            },
        )

    def files_used(self) -> FilesUsed:
        read, written = self._used()
        # A module that was edited after its import is not the code that ran.
        edited = set(filter(self._has_changed, self._modules | (read - written)))
        return FilesUsed(
            {self._label(path): self._digest(path) for path in read - written - edited}
            | {self._label(path): CHANGED_MEANWHILE for path in edited},
            {self._label(path): self._digest(path) for path in read & written},
        )

    def _used(self) -> tuple[set[str], set[str]]:
        # One that something else had imported already shows no sign of being imported again.
        loaded = set(filter(self._is_project_code, _loaded_files())) if self._dynamic else set()
        read, written = self._watch.used_by(self._modules | loaded)
        return set(filter(self._is_input, (read | loaded) - self._modules)), written

    def _is_project_code(self, path: str) -> bool:
        inside = path.startswith(self._project) or path in self._watch.first
        return inside and not is_library(path) and not is_test_module(Path(path))

    def _is_input(self, path: str) -> bool:
        if f"{path}{os.sep}".startswith(self._project):
            return True
        if f"{path}{os.sep}".startswith(f"{tempfile.gettempdir()}{os.sep}"):  # unless it is scratch
            seen = self._watch.first.get(path)
            return bool(seen and seen.changed_ns < self._watch.started_ns and not seen.is_folder)
        return not path.startswith((*_MACHINE_FOLDERS, f"{Path.home()}{os.sep}."))

    def _has_changed(self, path: str) -> bool:
        now = signature(path)
        if now and now.is_folder:  # bytecode and reports change its times, but not its digest
            return False
        if path in self._watch.first:
            return now != self._watch.first[path]
        return now is None or now.changed_ns > self._watch.started_ns

    def _relative(self, path: str) -> str:
        """So that the cache holds in another checkout."""
        same_drive = Path(path).drive == self._system.folder.drive
        return Path(os.path.relpath(path, self._system.folder) if same_drive else path).as_posix()

    def _digest(self, path: str) -> str:
        key = path, signature(path)
        if key not in self._digests:
            with self._watch.muted():
                self._digests[key] = self._content_digest(Path(path))
        return self._digests[key]

    def _content_digest(self, path: Path) -> str:
        try:
            if path.is_dir():
                return digest(sorted(each.name for each in self._entries(path)))
            if not path.is_file():
                return "absent"
            content = _file_digest(path)
            if (log := Path(f"{path}-wal")).is_file() and log.stat().st_size:  # SQLite's latest
                return digest(content, _file_digest(log))
        except OSError:
            return "unreadable"
        if path.suffix == ".py":
            scan(path, source := Reach())
            return digest(content, _variables(source))
        return content

    def _entries(self, folder: Path) -> Iterator[Path]:
        for each in folder.iterdir():
            hidden = each.name == "__pycache__" or each.name.startswith(".")
            if not hidden and str(each) not in self._watch.reports:
                yield each

    def _under(self, paths: Iterable[Path]) -> Iterator[Path]:
        for path in paths:
            yield from self._under(self._entries(path)) if path.is_dir() else [path]


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _loaded_files() -> list[str]:
    spaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    return [file for space in spaces if isinstance(file := space.get("__file__"), str)]


def _variables(source: Reach) -> dict[str, str]:
    # pydantic-settings reads a variable for each field, under any prefix.
    fields = source.fields if "pydantic_settings" in source.packages else set()
    endings = tuple(f"_{name.upper()}" for name in fields)
    starts = tuple(f"{name.upper()}_" for name in source.packages)  # such as OPENAI_BASE_URL
    return {
        f"${name}": digest(value)
        for name, value in dict(os.environ).items()
        if name in source.words or name.startswith(starts) or f"_{name.upper()}".endswith(endings)
        if not holds_credential(name, value) and not name.startswith("PYTEST_") and name != "_"
    }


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
