"""Finding the node whose report is not like the others'."""

from collections import Counter
from collections.abc import Mapping

from envbuild.reports import Report

_MOST = 5


def differences(reports: Mapping[str, Report]) -> dict[str, tuple[str, ...]]:
    """For each node, where it departs from most nodes. In a tie, passing counts as the usual result."""
    traits = {node: _traits(report) for node, report in reports.items()}
    found = {}
    for node, own in traits.items():
        lines = []
        for name, value in own.items():
            # A node with more GPUs has more checks. Each is compared only among those that have it.
            counts = Counter(theirs[name] for theirs in traits.values() if name in theirs)
            usual = max(counts, key=lambda x: (counts[x], x == "passed"))
            if value != usual and (counts[value] < counts[usual] or usual == "passed"):
                lines.append(f"{name}: {value}, but {usual} on {counts[usual]} of {counts.total()} nodes")
            elif value == "failed" and counts.total() == 1 and len(traits) > 1:
                lines.append(f"{name}: failed, and no other node has that check")
        more = [f"and {len(lines) - _MOST} more"] if len(lines) > _MOST else []
        found[node] = (*lines[:_MOST], *more)
    return found


def _traits(report: Report) -> dict[str, str]:
    checks = sorted(report.checks, key=lambda check: check.status != "failed")
    traits: dict[str, str] = {f"{check.id} on {check.device}": check.status for check in checks}
    if gpus := report.hardware.get("gpus"):
        traits["the GPUs"] = f"{len(gpus)} x {', '.join(sorted({gpu['name'] for gpu in gpus}))}"
        traits["the driver's CUDA"] = str(report.hardware.get("driver_cuda"))
    return traits
