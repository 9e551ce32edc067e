"""The locked packages are there."""

from __future__ import annotations

from .. import inventory
from ..context import Context, Failure
from ..inventory import INSTALLER


def are_installed(context: Context, locked: dict[str, str], requires: list[str]) -> None:
    present = inventory.installed()
    essential = {*inventory.JOB_STACK, *requires}
    # Other releases have other dependencies, and what they need shows when they are imported.
    moved = set(inventory.differences(locked, present))
    is_another_stack = bool(moved if requires else moved & essential)
    absent = sorted(set(locked) - set(present))
    missing = [name for name in absent if name in essential or not (is_another_stack or name == INSTALLER)]
    context.details["absent"] = absent
    if missing:
        raise Failure(f"locked, but not installed: {', '.join(missing)}", blames=tuple(missing))
