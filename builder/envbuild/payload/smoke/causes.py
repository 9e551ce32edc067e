"""Sorts failed checks by cause. Checks build on those before, so a cause's first check says the most."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .schedule import Result


def group(checks: Sequence[Result]) -> list[list[Result]]:
    """The failed checks of each cause, the likeliest cause first."""
    failed = [check for check in checks if check.status == "failed"]
    groups: list[list[Result]] = []
    for check in sorted(failed, key=lambda check: not check.id.startswith("host.")):
        earlier = next((each for each in groups if _explains(each[0], check)), None)
        if earlier:
            earlier.append(check)
        else:
            groups.append([check])
    return groups


def _explains(first: Result, later: Result) -> bool:
    if later.id.startswith(("packages.", "import.")):
        # A package fails with the error of one that it imports.
        message = later.reason.partition("Error: ")[2]
        return bool(message) and first.reason.endswith(message)
    on_one_device = first.device == later.device
    if first.id.startswith("host.") and on_one_device:
        return True  # Where plain torch fails, nothing else on that device says anything about a package.
    if first.id == "kernel.library" and on_one_device and "bitsandbytes" in later.blames:
        return True
    same_culprit = (tuple(first.blames), first.fix) == (tuple(later.blames), later.fix)
    if later.id.startswith("script."):
        return same_culprit
    if _is_wrong_result(later):
        # Wrong layers give wrong results in whatever is built from them.
        is_layer = first.id.startswith("kernel.") and "bitsandbytes" in first.blames
        builds_on_it = is_layer and on_one_device and later.id.startswith(("job.", "devices."))
        return builds_on_it or (same_culprit and _is_wrong_result(first))
    return _wording(first) == _wording(later)


def _is_wrong_result(check: Result) -> bool:
    """An exception, a crash or a hang leaves a log."""
    return "log" not in check.details


def _wording(check: Result) -> str:
    """One error has other sizes in each check."""
    return re.sub(r"\d+", "0", check.reason)
