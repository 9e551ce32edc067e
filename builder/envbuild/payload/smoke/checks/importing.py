"""One import of the proof, in a worker, and what its failure shows."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import re
import sys
import traceback
from typing import Any

from ..context import Context
from ..imports import watch

_LONGEST_CHAIN = 20
_OF_OTHER_SYSTEMS = ("nt", "msvcrt", "winreg", "winsound", "_winapi", "_overlapped", "_scproxy")


def use_first(_: Context, folders: list[str]) -> None:
    sys.path[:0] = folders


def attempt(context: Context, target: str) -> None:
    watch.restart()
    module_name, _, name = target.partition(":")
    try:
        module = importlib.import_module(module_name)
        if name:
            _member(module, name)
        else:
            context.details["lazy"] = _lazy_names(module)
    except (Exception, SystemExit) as error:
        context.details["error"] = _evidence(error)
    context.details["missed"] = watch.modules[:]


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


def _evidence(outermost: BaseException) -> dict[str, Any]:
    errors = [outermost]
    while len(errors) < _LONGEST_CHAIN and (reason := _reason_for(errors[-1])):
        errors.append(reason)
    error = errors[-1]
    frames = [frame for each in errors for frame, _ in traceback.walk_tb(each.__traceback__)]
    message = " ".join(str(error).split())[:500]
    absent = error.name if isinstance(error, ModuleNotFoundError) else None
    log = traceback.format_exception(type(outermost), outermost, outermost.__traceback__)
    return {
        "message": f"{type(error).__name__}: {message}".rstrip(": "),
        "files": [str(frame.f_globals.get("__file__")) for frame in reversed(frames)],
        "lacking_file": _location(_lacking_module(error)),
        "absent_module": absent,
        "libraries": _system_files(error),
        "sought": [] if absent or _lacking_module(error) else watch.system_files[::-1],
        "deliberate": _is_deliberate(error),
        "log": "".join(log)[-4000:],
    }


def _reason_for(error: BaseException) -> BaseException | None:
    """The error that this one only words anew.

    One that a fallback ran into stands for itself, unless a gap in the system led to the fallback.
    """
    is_reason = _is_deliberate(error) or any(map(_system_files, _handled_before(error)))
    return error.__cause__ or (error.__context__ if is_reason else None)


def _handled_before(error: BaseException) -> list[BaseException]:
    errors = [error]
    while len(errors) < _LONGEST_CHAIN and errors[-1].__context__:
        errors.append(errors[-1].__context__)
    return errors[1:]


def _system_files(error: BaseException) -> list[str]:
    """Libraries that are not there, or a part of Python that Debian packs apart, such as tkinter."""
    top = str(getattr(error, "name", "")).partition(".")[0]
    is_pythons = top in getattr(sys, "stdlib_module_names", ()) and top not in _OF_OTHER_SYSTEMS
    if isinstance(error, ModuleNotFoundError) and is_pythons and error.name == top:
        return [f"python{sys.version_info[0]}.{sys.version_info[1]}/{top.lstrip('_')}/__init__.py"]
    return re.findall(r"([\w.+-]+\.so[\d.]*): cannot open shared object", str(error))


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
