"""Runs a guard around the import of one module, and leaves no trace on that module."""

from __future__ import annotations

import importlib
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import states

_searching: set[str] = set()


def release(version: str) -> tuple[int, ...]:
    """The major and minor numbers of a version."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def guarded_spec(name: str, path: Sequence[str] | None, guard: str) -> ModuleSpec | None:
    """What the other finders make of `name`, with a loader that applies the guard."""
    # Another tool's hook may be asking every finder in turn, as this one does.
    if name in _searching:
        return None
    _searching.add(name)
    try:
        specs = (finder.find_spec(name, path) for finder in sys.meta_path if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
    finally:
        _searching.discard(name)
    if spec is not None and hasattr(spec.loader, "exec_module"):
        spec.loader = _GuardedLoader(spec.loader, guard)  # type: ignore[assignment]
    return spec


class _GuardedLoader:
    """A guard's module has `before(undo)` or `after(module)`. Each says whether the guard was needed."""

    def __init__(self, loader: Any, guard: str) -> None:
        self._loader = loader
        self._guard = guard

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        fix = importlib.import_module("." + self._guard.replace("-", "_"), __package__)
        with ExitStack() as undo:
            self._apply(fix, "before", undo)
            self._loader.exec_module(module)
        self._apply(fix, "after", module)

    def _apply(self, fix: ModuleType, moment: str, argument: object) -> None:
        if not hasattr(fix, moment):
            return
        try:
            states[self._guard] = "applied" if getattr(fix, moment)(argument) else "not-needed"
        except Exception as error:  # A release that the guard does not know must still import.
            states[self._guard] = "failed"
            warnings.warn(
                f"envbuild's guard {self._guard} does not fit this release ({error!r}). "
                "Run envbuild-smoke to see whether the fault is there.",
                RuntimeWarning,
                stacklevel=1,
            )
