"""Between a profile and the spec that installs it without an image."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from envbuild.base.errors import UsageError
from envbuild.base.tomlfile import TomlFile
from envbuild.environments.portable.install_spec import InstallSpec
from envbuild.model.profile import Hardware, Profile
from envbuild.model.profile.fields import read_settings
from envbuild.model.session import ProfileRef, load_profile
from envbuild.model.wheel import Wheel


def spec_of(
    profile: Profile, cuda: str | None, wheels: Iterable[Wheel], platform: Mapping[str, str] | None = None
) -> InstallSpec:
    hardware = profile.hardware
    card = {"gpu": hardware.gpu.name, "count": hardware.count} if hardware.gpu else {}
    settings = {
        "hardware": {**card, "cpu": hardware.cpu},
        "env": dict(profile.env),
        "checks": dict(profile.checks),
        "packages": list(profile.packages),
    }
    arch = hardware.arch.name
    return InstallSpec(profile.name, profile.python, arch, cuda, tuple(wheels), settings, platform)


def profile_of(spec: InstallSpec, path: Path) -> Profile:
    """The profile as the bundle or lock at `path` remembers it."""
    data = dict(spec.settings)
    checks = data.pop("checks", {})
    packages = data.pop("packages", [])
    if not (
        isinstance(checks, dict)
        and isinstance(packages, list)
        and all(isinstance(text, str) for text in (*packages, *checks.values()))
        and all(re.fullmatch(r"\w[\w.-]*\.py", name, re.ASCII) for name in checks)
    ):
        raise UsageError(f"{path}: its checks or packages are not valid.", "Make it again.")
    settings = read_settings(TomlFile(path, "", data))
    return Profile(
        spec.profile,
        path,
        python=spec.python,
        packages=tuple(packages),
        hardware=Hardware(**settings.get("hardware", {})),
        env=settings.get("env", {}),
        checks=checks,
    )


def require_same(profile: ProfileRef | None, name: str, holder: Path) -> None:
    """A name that matches needs no profile file, which an offline machine may lack."""
    if profile is None or profile == name:
        return
    given = load_profile(profile).name
    if given != name:
        raise UsageError(f"{holder} is of the profile {name}, not {given}.", "Leave the profile out.")
