"""Turns results into the report: the verdict, what ran where, and the findings."""

from __future__ import annotations

import platform
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from . import causes, inventory
from .hardware import Hardware
from .schedule import Result
from .spec import Spec

# When workers disagree about a guard, the report gives the first of these.
_GUARD_STATES = ("failed", "applied", "off", "not-needed", "not-imported")


def build(
    spec: Spec, hardware: Hardware, installed: dict[str, str], results: list[Result], partial: bool
) -> dict[str, Any]:
    used_gpu = any(result.device != "cpu" and result.status == "passed" for result in results)
    results = [_gap_as_limit(result, used_gpu) for result in results]
    checks = [result for result in results if result.status != "limit"]
    groups = causes.group(checks)
    for first, *others in groups:
        for other in others:
            other.details["follows"] = f"{first.id}@{first.device}"
    limits = {limit["id"]: limit for result in results for limit in result.limits}
    return {
        "format": 1,
        "profile": spec.profile,
        "verdict": _verdict(checks, partial),
        "summary": _summary(hardware, checks, partial),
        "python": platform.python_version(),
        "packages": installed,
        "hardware": hardware.to_json(),
        "guards": _guards(results),
        "limits": list(limits.values()),
        "checks": [_entry(check) for check in checks],
        "findings": [*map(_error, groups), *_remarks(spec, hardware, installed, checks)],
    }


def _gap_as_limit(result: Result, used_gpu: bool) -> Result:
    """A stack that is sound on its GPU is verified, whatever it cannot do on the CPU beside it."""
    gap = result.gap
    if gap is None or not (gap.on_any_device or used_gpu):
        return result
    return replace(result, status="limit", limits=[{"id": gap.id, "cause": f"{gap.cause}.", "fix": gap.fix}])


def _entry(check: Result) -> dict[str, Any]:
    return {name: getattr(check, name) for name in ("id", "status", "device", "reason")} | check.details


def _verdict(checks: list[Result], partial: bool) -> str:
    statuses = {check.status for check in checks}
    if "failed" in statuses:
        return "failed"
    return "verified" if statuses == {"passed"} and not partial else "built"


def _summary(hardware: Hardware, checks: list[Result], partial: bool) -> str:
    names = {f"cuda:{index}": f"cuda:{index} ({gpu.name})" for index, gpu in enumerate(hardware.gpus)}
    names["cpu"] = f"the CPU ({hardware.cpu_name})"
    clauses = []
    for device in dict.fromkeys(check.device for check in checks):
        counts = Counter(check.status for check in checks if check.device == device)
        words = (("passed", "passed"), ("failed", "failed"), ("not-run", "did not run"))
        tally = " and ".join(f"{counts[status]} {word}" for status, word in words if counts[status])
        clauses.append(f"{tally} on {names.get(device, device)}")
    if hardware.mismatch:
        clauses.append(hardware.mismatch)
    opening = "Of the checks that --only chose" if partial else "Of the checks"
    return f"{opening}, {'; '.join(clauses) or 'none ran'}."


def _guards(results: list[Result]) -> list[dict[str, str]]:
    seen = [guard for result in results for guard in result.guards]
    seen.sort(key=lambda guard: (guard["id"], -_GUARD_STATES.index(guard["state"])))
    return list({guard["id"]: guard for guard in seen}.values())


def _finding(severity: str, blames: Sequence[str], cause: str, fix: str) -> dict[str, Any]:
    return {"severity": severity, "blames": list(blames), "cause": cause, "fix": fix}


def _error(group: list[Result]) -> dict[str, Any]:
    first, *others = group
    more = f" (and {len(others)} more)" if others else ""
    cause = f"{first.id} failed on {first.device}{more}: {first.reason}"
    return _finding("error", first.blames or ["system"], cause, first.fix)


def _remarks(
    spec: Spec, hardware: Hardware, installed: dict[str, str], checks: list[Result]
) -> Iterator[dict[str, Any]]:
    if hardware.gpus and not any(check.device.startswith("cuda") for check in checks) and not spec.profile:
        cause = f"This machine has a GPU ({hardware.gpus[0].name}), but no check ran on it."
        yield _finding("warning", ["torch"], cause, "Use a CUDA build of torch, and no --only.")
    if hardware.mismatch:
        fix = "Run the suite on the profile's hardware to verify it."
        yield _finding("note", ["hardware"], f"Not the profile's hardware: {hardware.mismatch}.", fix)
    absent = [name for name in inventory.JOB_STACK if name not in installed and name not in spec.packages]
    if absent and not any(check.id == f"import.{name}" for check in checks for name in absent):
        cause = f"The checks that need {', '.join(absent)} were left out: not installed, and not locked."
        yield _finding("note", absent, cause, "Install them to check whole fine-tunes too.")
    built_for = {check.details.get("cuda") for check in checks} - {None, spec.cuda}
    if spec.cuda and built_for:
        cause = f"torch is built for CUDA {built_for.pop()}, and the profile for {spec.cuda}."
        yield _finding("note", ["torch"], cause, "The verdict is for the installed build.")
    if moved := inventory.differences(spec.packages, installed):
        versions = ", ".join(f"{name} {installed[name]} (locked: {spec.packages[name]})" for name in moved)
        fix = "The verdict is for the installed versions. `envbuild install` gives the locked ones."
        yield _finding("note", moved, f"Not the locked versions: {versions}.", fix)
