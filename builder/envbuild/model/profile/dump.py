"""A profile as one file, with all that it extends written out."""

from typing import Any

import tomlkit

from envbuild.model.profile.model import FORMAT, Profile


def dumps(profile: Profile) -> str:
    hardware = profile.hardware
    card = {"gpu": hardware.gpu.name, "count": hardware.count} if hardware.gpu else {}
    settings = {
        "format": FORMAT,
        "description": profile.description,
        "python": profile.python,
        "base": profile.base,
        "packages": list(profile.packages),
        "constraints": list(profile.constraints),
        "imports": list(profile.imports),
        "pytorch-index": profile.pytorch_index,
        "apt": list(profile.apt),
        "checks": [f"checks/{name}" for name in sorted(profile.checks)],
        "hardware": _given(card | {"cuda": hardware.cuda, "driver": hardware.driver, "cpu": hardware.cpu}),
        "env": dict(sorted(profile.env.items())),
        "waive": dict(sorted(profile.waive.items())),
        "rules": list(profile.rules),
    }
    return tomlkit.dumps(_given(settings))


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value}
