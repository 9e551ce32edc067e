"""`smoke.json`, which tells the smoke suite what a profile needs."""

import json
from collections.abc import Mapping

from envbuild.base.packages import requirement_name
from envbuild.compat.tables import dotted
from envbuild.model.profile import CPUS, Profile

FORMAT = 1
NAME = "smoke.json"


def spec_files(
    profile: Profile, packages: Mapping[str, str], cuda: str | None, folder: str
) -> dict[str, bytes]:
    """The spec and the profile's own checks, by their path in `folder`. `packages` are those locked."""
    hardware = profile.hardware
    gpu, cpu = hardware.gpu, CPUS[hardware.cpu]
    scripts = {f"{folder}/checks/{name}": text.encode() for name, text in sorted(profile.checks.items())}
    spec = {
        "format": FORMAT,
        "profile": profile.name,
        "hardware": {
            "gpu": gpu.name if gpu else None,
            "capability": dotted(gpu.capability) if gpu else None,
            "count": hardware.count,
            "cuda": cuda,
            "cpu_vendor": cpu.vendor,
            "cpu_flags": cpu.flags,
        },
        "packages": dict(packages),
        "requires": sorted(packages.keys() & map(requirement_name, profile.packages)),
        "scripts": list(scripts),
    }
    if profile.imports:
        spec["imports"] = list(profile.imports)
    return {f"{folder}/{NAME}": f"{json.dumps(spec, indent=2)}\n".encode(), **scripts}
