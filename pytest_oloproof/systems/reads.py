"""Which files the user's code opens, as an audit hook sees it.

The plugin starts this before any conftest, so it imports next to nothing.
"""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any

Signature = tuple[int, int, int] | None  # None: there is no such file

_EVENTS = frozenset({"open", "exec", "sqlite3.connect", "os.listdir", "os.scandir"})
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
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


def signature(path: str) -> Signature:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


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

    def __init__(self) -> None:
        self._read: dict[str, dict[str, Signature]] = defaultdict(dict)
        self._written: dict[str, set[str]] = defaultdict(set)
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

    def used_by(self, modules: Iterable[str]) -> tuple[dict[str, Signature], set[str]]:
        """The files read, each as it first was, and those written, which are not inputs."""
        read: dict[str, Signature] = {}
        written: set[str] = set()
        for module in (*modules, _ANYONE):
            read |= self._read.get(module, {})
            written |= self._written.get(module, set())
        return {path: first for path, first in read.items() if path not in written}, written

    def note(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        path = _opened(event, arguments[0], frame)
        if path is None or threading.get_ident() in self._muted:
            return
        writing = event == "open" and arguments[2] & _WRITING
        for module in _callers(frame):
            if writing:
                self._written[module].add(path)
            elif path not in self._read[module]:
                self._read[module][path] = signature(path)


def _opened(event: str, target: Any, frame: FrameType | None) -> str | None:
    if event == "exec":  # how an import shows, whether or not it came from bytecode
        target = getattr(target, "co_filename", None)
    if not isinstance(target, str | bytes | os.PathLike):
        return None
    name = os.fsdecode(target)
    if event == "sqlite3.connect":
        name = name.removeprefix("file:").partition("?")[0]
    if name in ("", ":memory:") or ".pyc" in name or is_library(name):
        return None
    try:
        path = os.path.abspath(name)
    except OSError:  # the working folder is gone, and an audit hook must not raise
        return None
    if event.startswith("os."):
        importing = frame is not None and frame.f_code.co_filename.startswith("<frozen importlib")
        if importing or path in sys.path:
            return None
    return path if _NEVER_INPUT.isdisjoint(path.split(os.sep)) else None


def _callers(frame: FrameType | None) -> set[str]:
    files = set()
    while frame is not None:
        if not is_library(frame.f_code.co_filename):
            files.add(frame.f_code.co_filename)
        frame = frame.f_back
    if files or threading.current_thread() is threading.main_thread():
        return files
    return {_ANYONE}  # a library's thread, at work for some system
