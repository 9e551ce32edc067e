"""One import of the proof, in a worker, and what its failure shows."""

from __future__ import annotations

import contextlib
import ctypes.util
import functools
import importlib
import importlib.util
import os
import re
import shutil
import sys
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

from ..context import Context

_sought: list[tuple[str, str]] = []
"""The system's files that the running import looked for in vain, bin/NAME or libNAME.so, and who did."""
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def use_first(_: Context, folders: list[str]) -> None:
    sys.path[:0] = folders


def attempt(context: Context, target: str) -> None:
    _watch_the_system()
    _sought.clear()
    module_name, _, name = target.partition(":")
    try:
        module = importlib.import_module(module_name)
        if name:
            _member(module, name)
        else:
            context.details["lazy"] = _lazy_names(module)
    except (Exception, SystemExit) as error:
        context.details["error"] = _evidence(error)


def _member(module: Any, name: str) -> None:
    """As `from module import name` does, but that statement hides why a lazy name failed."""
    try:
        getattr(module, name)
        return
    except AttributeError:
        if not _location(f"{module.__name__}.{name}"):
            raise
    importlib.import_module(f"{module.__name__}.{name}")


def _lazy_names(module: Any) -> list[str]:
    names = [str(name) for name in getattr(module, "__all__", None) or dir(module)]
    return sorted({name for name in names if name not in vars(module) and not name.startswith("_")})


@functools.cache
def _watch_the_system() -> None:
    """Packages word the lack of a program or a library as they like, so their search is watched instead."""
    find_library = ctypes.util.find_library

    def find_and_note(name: str) -> str | None:
        found = find_library(name)
        if found is None:
            _sought.append((f"lib{name}.so", _running()))
        return found

    def note_program(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen" and isinstance(arguments[0], str) and not shutil.which(arguments[0]):
            _sought.append((f"bin/{arguments[0]}", _running()))

    ctypes.util.find_library = find_and_note
    sys.addaudithook(note_program)


def _running(frames: Iterable[FrameType] = ()) -> str:
    """The top module of the innermost frame that is neither Python's own nor the suite's."""
    for frame in frames or [frame for frame, _ in traceback.walk_stack(None)]:
        file = str(frame.f_globals.get("__file__"))
        if file != __file__ and ("-packages/" in file or not file.startswith((_STANDARD_LIBRARY, "None"))):
            return str(frame.f_globals.get("__name__")).partition(".")[0]
    return ""


def _evidence(outermost: BaseException) -> dict[str, Any]:
    errors = [outermost]
    while len(errors) < 20 and (reason := _reason_for(errors[-1])):
        errors.append(reason)
    error = errors[-1]
    frames = [frame for each in errors for frame, _ in traceback.walk_tb(each.__traceback__)]
    message = " ".join(str(error).split())[:500]
    libraries = re.findall(r"([\w.+-]+\.so[\d.]*): cannot open shared object", message)
    absent = error.name if isinstance(error, ModuleNotFoundError) else None
    is_about_a_module = absent or _lacking_module(error)
    sought = [] if is_about_a_module else [file for file, who in _sought if who == _running(frames[::-1])]
    log = traceback.format_exception(type(outermost), outermost, outermost.__traceback__)
    return {
        "message": f"{type(error).__name__}: {message}".rstrip(": "),
        "files": [str(frame.f_globals.get("__file__")) for frame in reversed(frames)],
        "lacking_file": _location(_lacking_module(error)),
        "absent_module": absent,
        "system_files": [*libraries, *reversed(sought)],
        "deliberate": _is_deliberate(error),
        "log": "".join(log)[-4000:],
    }


def _reason_for(error: BaseException) -> BaseException | None:
    """The error that this one only words anew. One that a fallback ran into stands for itself."""
    return error.__cause__ or (error.__context__ if _is_deliberate(error) else None)


def _is_deliberate(error: BaseException) -> bool:
    frames = traceback.extract_tb(error.__traceback__, limit=-1)
    return any(re.match(r"(raise|assert)\b", frame.line or "") for frame in frames)


def _lacking_module(error: BaseException) -> str:
    """The module that does not have what was asked of it."""
    if isinstance(error, ModuleNotFoundError):
        return (error.name or "").rpartition(".")[0]
    if isinstance(error, ImportError) and "cannot import name" in str(error):
        return error.name or ""
    if isinstance(error, AttributeError):
        named = re.search(r"module '?([\w.]+)'? has no attribute", str(error))
        return named[1] if named else str(getattr(getattr(error, "obj", None), "__module__", ""))
    return ""


def _location(module: str) -> str | None:
    """None for a module that is not there, and for a namespace, which belongs to no one package."""
    with contextlib.suppress(Exception):
        loaded = vars(sys.modules[module]).get("__file__") if module in sys.modules else None
        spec = None if loaded else importlib.util.find_spec(module)
        return spec.origin if spec else loaded
    return None
