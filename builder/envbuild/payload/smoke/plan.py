"""Which checks run where: the catalog laid over the profile and this machine."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from . import catalog
from .catalog import Check
from .hardware import Hardware
from .spec import Spec, UsageError

MATCH = "hardware.match"
PROOF = "packages.import"


@dataclass(frozen=True)
class Lane:
    """Checks that share a worker, in order."""

    device: str  # As the report names it
    checks: list[Check]
    gpus: tuple[int, ...] = ()  # The GPUs that the worker may see
    absent: str = ""  # Why the lane cannot run
    wanted: bool = True  # False on a GPU that the profile is not for
    alone: bool = False  # It waits until the lanes of single devices are done

    def visible_devices(self) -> str:
        """The lane's CUDA_VISIBLE_DEVICES. It picks from the user's own list, which may hold UUIDs."""
        allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
        return ",".join(allowed.split(",")[index].strip() if allowed else str(index) for index in self.gpus)


def match_device(spec: Spec) -> str:
    """The device under which the report says whether this is the profile's hardware."""
    return "cuda:0" if spec.gpu else "cpu"


def lanes(spec: Spec, hardware: Hardware, installed: dict[str, str]) -> list[Lane]:
    present = set(installed) | set(spec.packages)
    planned = [Lane("cpu", catalog.for_cpu(spec, present))]
    count = len(hardware.gpus)
    if spec.gpu is None and (not count or installed.get("torch", "").endswith("+cpu")):
        return [*planned, Lane("cpu", catalog.scripts(spec), alone=True)]

    def on(indexes: Sequence[int], checks: list[Check], alone: bool = False) -> Lane:
        device = "cuda:" + ",".join(map(str, indexes))
        if max(indexes) >= count:
            reason = f"needs {max(indexes) + 1} GPUs, and {count} visible" if count else "no GPU is visible"
            return Lane(device, checks, absent=reason, alone=alone)
        wanted = all(hardware.gpus[index].suits(spec) for index in indexes)
        return Lane(device, checks, tuple(indexes), wanted=wanted, alone=alone)

    # The profile's own GPUs first, then any others, then those that are missing.
    indexes = sorted(range(count), key=lambda index: not hardware.gpus[index].suits(spec))
    indexes += range(count, spec.count)
    planned += [on([index], catalog.for_gpu(present)) for index in sorted(indexes)]
    if len(indexes) > 1:
        planned.append(on(indexes[:2], catalog.for_gpu_pair(present), alone=True))
    return [*planned, on(indexes[: spec.count], catalog.scripts(spec), alone=True)]


def is_selected(check_id: str, device: str, globs: Sequence[str]) -> bool:
    names = (check_id, f"{check_id}@{device}")
    return not globs or any(fnmatchcase(name, glob) for glob in globs for name in names)


def select(spec: Spec, planned: list[Lane], globs: Sequence[str]) -> list[Lane]:
    """Keep what `--only` asks for, and a GPU's driver check, which says whether the rest can run on it."""
    known = [(check.id, lane.device) for lane in planned for check in lane.checks]
    if spec.profile:
        known.append((MATCH, match_device(spec)))
    if spec.packages:
        known.append((PROOF, "cpu"))
    for glob in globs:
        if not any(is_selected(*name, [glob]) for name in known):
            groups = ", ".join(dict.fromkeys(f"'{name.partition('.')[0]}.*'" for name, _ in known))
            raise UsageError(f"--only {glob!r} matches no check here. Try one of {groups}.")
    chosen = {(name, device) for name, device in known if is_selected(name, device, globs)}
    for lane in planned:
        if any((check.id, lane.device) in chosen for check in lane.checks):
            chosen |= {(catalog.PROBE.id, f"cuda:{index}") for index in lane.gpus}
    kept = []
    for lane in planned:
        if checks := [check for check in lane.checks if (check.id, lane.device) in chosen]:
            kept.append(replace(lane, checks=checks))
    return kept
