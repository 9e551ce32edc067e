"""What an import looks for in vain. Packages word that as they like, or hide it, so the search is watched."""

from __future__ import annotations

import ctypes.util
import functools
import os
import shutil
import sys
import traceback
from typing import Any

system_files: list[tuple[str, str]] = []
"""bin/NAME or libNAME.so, each with the file of the code that sought it."""
modules: list[tuple[str, str]] = []
"""Top modules, likewise."""

_NOT_A_PACKAGE = (os.path.dirname(os.path.dirname(__file__)), "None")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def restart() -> None:
    _install()
    system_files.clear()
    modules.clear()


def _running() -> str:
    """The file of the innermost frame that is neither Python's own nor the suite's."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        file = str(frame.f_globals.get("__file__"))
        is_pythons = file.startswith(_STANDARD_LIBRARY) and "-packages/" not in file
        if not (is_pythons or file.startswith(_NOT_A_PACKAGE)):
            return file
    return ""


class _LastFinder:
    """Python asks it only for what no other finder has."""

    @staticmethod
    def find_spec(name: str, *_: Any) -> None:
        if "." not in name:
            modules.append((name, _running()))


@functools.cache
def _install() -> None:
    find_library = ctypes.util.find_library

    def find_and_note(name: str) -> str | None:
        found = find_library(name)
        if found is None:
            system_files.append((f"lib{name}.so", _running()))
        return found

    def note_program(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen" and isinstance(arguments[0], str) and not shutil.which(arguments[0]):
            system_files.append((f"bin/{arguments[0]}", _running()))

    ctypes.util.find_library = find_and_note
    sys.addaudithook(note_program)
    sys.meta_path.append(_LastFinder)
