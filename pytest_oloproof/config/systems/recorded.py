"""Outputs that were made elsewhere, as the system."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from pytest_oloproof.calls.system import System
from pytest_oloproof.config.systems.base import SystemOptions, SystemType, base_system
from pytest_oloproof.datasets.recorded import load_recorded
from pytest_oloproof.datasets.sheet import SheetLayout
from pytest_oloproof.files.text import read_bytes


class Recorded(SystemType, SheetLayout):
    """A file that holds an output for each case id."""

    type: ClassVar[str] = "recorded"
    shorthand: ClassVar[str] = "path"
    can_be_called: ClassVar[bool] = False

    path: str

    def build(self, options: SystemOptions, folder: Path) -> System:
        path = folder / self.path
        return replace(
            base_system(options, folder, path.stem),
            recorded=load_recorded(path, self),
            settings={"recorded outputs": hashlib.sha256(read_bytes(path)).hexdigest()},
        )
