"""Which files the user's code opens, as an audit hook sees it.

The plugin starts this before any conftest, so it imports next to nothing.
"""

import os
import stat
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import FrameType
from typing import Any, NamedTuple


class Signature(NamedTuple):
    size: int
    modified_ns: int
    changed_ns: int
    is_folder: bool


_EVENTS = {"open", "exec", "sqlite3.connect", "subprocess.Popen", "os.listdir", "os.scandir"}
_MAKING = os.O_TRUNC | os.O_EXCL
_WRITING = os.O_WRONLY | os.O_RDWR | _MAKING
_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep for path in (os.__file__, os.path.dirname(__file__))
)
_NEVER_INPUT = {"__pycache__", ".oloproof", ".pytest_cache", ".git"}
_ANYONE = "*"


@cache
def is_library(path: str) -> bool:
    """Python's own code, this plugin or an installed package: anything but the project."""
    installed = "site-packages" in path or "dist-packages" in path
    return installed or path.startswith((*_LIBRARIES, "<"))


def signature(path: str) -> Signature | None:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    is_folder = stat.S_ISDIR(found.st_mode)
    return Signature(found.st_size, found.st_mtime_ns, found.st_ctime_ns, is_folder)


@cache
def _watches() -> list["ReadWatch"]:
    """An audit hook cannot be removed, so one serves every session of the process."""
    watches: list[ReadWatch] = []

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and watches:
            watches[-1].note(event, arguments, sys._getframe().f_back)

    sys.addaudithook(audit)
    return watches


class ReadWatch:
    """Each file is put down to every project module that is on the stack when it is opened."""

    def __init__(self, *, from_the_start: bool = False) -> None:
        # Only a program that runs pytest, or a plugin, can have imported these already.
        loaded = list(sys.modules.values()) if from_the_start else []
        self.too_early = {getattr(module, "__file__", None) for module in loaded}
        self.started_ns = time.time_ns()
        self.first: dict[str, Signature | None] = {}  # each file, as it was when it was first read
        self.reports: set[str] = set()  # what this run itself writes
        self._read: dict[str, set[str]] = defaultdict(set)
        self._written: dict[str, set[str]] = defaultdict(set)
        self._made: dict[str, set[str]] = defaultdict(set)
        self._muted: set[int] = set()
        _watches().append(self)

    def stop(self) -> None:
        _watches().remove(self)

    @contextmanager
    def muted(self) -> Iterator[None]:
        self._muted.add(threading.get_ident())
        try:
            yield
        finally:
            self._muted.discard(threading.get_ident())

    def used_by(self, modules: Iterable[str]) -> tuple[set[str], set[str]]:
        """The files read, less those that the modules first made, and the files written."""
        users = (*modules, _ANYONE)
        read, made, written = (
            set().union(*(files.get(each, ()) for each in users))
            for files in (self._read, self._made, self._written)
        )
        return read - made, written

    def note(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if threading.get_ident() in self._muted:
            return
        flags = arguments[2] if event == "open" else 0
        for path in filter(None, map(_path_of, _targets(event, arguments, frame))):
            is_new = path not in self.first
            reading = not flags & (os.O_WRONLY | _MAKING)
            if reading and is_new:
                self.first[path] = signature(path)
            for module in _callers(frame):
                if reading:
                    self._read[module].add(path)
                if flags & _WRITING:
                    self._written[module].add(path)
                if flags & _MAKING and is_new:
                    self._made[module].add(path)


def _targets(event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> list[Any]:
    target = arguments[0]
    if event == "exec":  # how an import shows, whether or not it came from bytecode
        return [getattr(target, "co_filename", None)]
    if event == "subprocess.Popen":  # its own reads are out of sight, but not the files it is given
        words = arguments[1] if isinstance(arguments[1], list | tuple) else ()
        paths = (os.path.join(_text(arguments[2]), _text(word)) for word in words)
        return list(filter(os.path.isfile, paths))
    if event == "sqlite3.connect":
        return [_text(target).removeprefix("file:").partition("?")[0]]
    if event != "open":  # a folder's listing, which the import machinery makes of many
        lister = frame.f_code.co_filename if frame else ""
        return (
            []
            if is_library(lister) and ("importlib" in lister or "pkg" in lister)
            else [target or os.curdir]
        )
    if _text(target).endswith(".pyc"):
        _drop_if_stale(_text(target))
    return [target]


def _drop_if_stale(bytecode: str) -> None:
    """Python misses an edit that keeps a source's size and second, and would run the old code."""
    folder, name = os.path.split(bytecode)
    if os.path.basename(folder) == "__pycache__" and not is_library(bytecode):
        source = signature(os.path.join(os.path.dirname(folder), f"{name.partition('.')[0]}.py"))
        if source and (built := signature(bytecode)) and source.changed_ns >= built.changed_ns:
            with suppress(OSError):
                os.unlink(bytecode)


def _text(target: Any) -> str:
    return os.fsdecode(target) if isinstance(target, str | bytes | os.PathLike) else ""


def _path_of(target: Any) -> str | None:
    name = _text(target)
    if name in ("", ":memory:") or ".pyc" in name or is_library(name):
        return None
    try:
        path = os.path.abspath(name)
    except OSError:  # the working folder is gone, and an audit hook must not raise
        return None
    return path if _NEVER_INPUT.isdisjoint(path.split(os.sep)) else None


def _callers(frame: FrameType | None) -> set[str]:
    own, importing = set(), set()
    while frame is not None:
        code = frame.f_code
        if not is_library(code.co_filename):
            own.add(code.co_filename)
        elif code.co_name == "<module>":  # the system may be installed, as under tox
            importing.add(code.co_filename)
        frame = frame.f_back
    if own or threading.current_thread() is threading.main_thread():
        return own | importing
    return {_ANYONE}  # a library's thread, at work for some system
