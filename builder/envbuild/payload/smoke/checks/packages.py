"""The locked packages are there, and they import."""

from __future__ import annotations

import importlib
import re
from importlib import metadata

from .. import inventory
from ..context import Context, Failure
from ..spec import normalise

_INSTALLER = "pip"  # Every lock has it for the user's sake. No job needs it.
_STRAY_MODULES = {"test", "tests", "doc", "docs", "example", "examples", "benchmarks", "scripts", "setup"}


def are_installed(context: Context, locked: dict[str, str], requires: list[str]) -> None:
    present = inventory.installed()
    essential = {*inventory.JOB_STACK, *requires}
    # Other releases have other dependencies, and what they need shows when they are imported.
    moved = set(inventory.differences(locked, present))
    is_another_stack = bool(moved if requires else moved & essential)
    absent = sorted(set(locked) - set(present))
    missing = [name for name in absent if name in essential or not (is_another_stack or name == _INSTALLER)]
    context.details["absent"] = absent
    if missing:
        raise Failure(f"locked, but not installed: {', '.join(missing)}", blames=tuple(missing))


def others_import(context: Context, locked: dict[str, str], requires: list[str], imports: list[str]) -> None:
    """Import what the profile adds to the stack: what it names, and what no other package asks for."""
    present = inventory.distributions()
    dependencies = {name for distribution in present.values() for name in _requirements(distribution)}
    # Only a GPU check uses triton, but a machine without one can still tell whether it imports.
    named = [*requires, "triton"] if "triton" in locked else requires
    added = (set(locked) - dependencies).union(named) - {*inventory.JOB_STACK, _INSTALLER}
    context.details["imported"] = imported = []
    for name in sorted(added.intersection(present)):
        for module in _modules(name, present[name]):
            try:
                importlib.import_module(module)
            except Exception as error:
                raise Failure(f"import {module}: {type(error).__name__}: {error}", blames=(name,)) from error
            imported.append(module)


def _requirements(distribution: metadata.Distribution) -> list[str]:
    lines = [line for line in distribution.requires or () if not re.search(r";.*\bextra\b", line)]
    return [normalise(re.split(r"[^\w.-]", line)[0]) for line in lines]


def _modules(name: str, distribution: metadata.Distribution) -> list[str]:
    paths = (re.fullmatch(r"([A-Za-z]\w*)(/__init__)?\.py", str(path)) for path in distribution.files or ())
    modules = sorted({match[1] for match in paths if match} - _STRAY_MODULES)
    return [module for module in modules if normalise(module) == name] or modules
