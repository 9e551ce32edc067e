"""Shows uv what is installed, as wheels that hold only metadata.

A platform's builds, such as torch 2.11.0+cu128, are often on none of the user's indexes.
"""

import zipfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envbuild.base.packages import is_cuda_wheel
from envbuild.host.python import Installed


@dataclass(frozen=True)
class MetadataWheel:
    name: str
    version: str
    requires: tuple[Requirement, ...]
    extras: tuple[str, ...]

    def write(self, folder: Path) -> Path:
        stem = f"{self.name.replace('-', '_')}-{Version(self.version)}"
        lines = ["Metadata-Version: 2.1", f"Name: {self.name}", f"Version: {self.version}"]
        lines += [f"Provides-Extra: {extra}" for extra in self.extras]
        lines += [f"Requires-Dist: {requirement}" for requirement in self.requires]
        path = folder / f"{stem}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
        return path


def metadata_wheels(installed: Mapping[str, Installed], fixed: Collection[str]) -> dict[str, MetadataWheel]:
    """Platforms mix NVIDIA's wheels as they like, so what one fixed package lacks of another is left out."""

    def counts(owner: str, requirement: Requirement) -> bool:
        name = requirement.name
        is_unmet = name in fixed and not holds(requirement, installed[name].version)
        # A torch that was built against the system's CUDA has the wheels that it needs.
        is_cuda = name not in installed and is_cuda_wheel(name)
        return not (owner in fixed and (is_unmet or is_cuda))

    found = {}
    for name, package in installed.items():
        with suppress(InvalidVersion):
            Version(package.version)
            requires = [each for each in parsed(package.distribution.requires or ()) if counts(name, each)]
            extras = package.distribution.metadata.get_all("Provides-Extra") or ()
            found[name] = MetadataWheel(name, package.version, tuple(requires), tuple(extras))
    return found


def parsed(lines: Iterable[str]) -> list[Requirement]:
    """With normalised names. What came from an address is taken by its name alone."""
    requirements = []
    for line in lines:
        with suppress(InvalidRequirement):
            requirement = Requirement(line)
            requirement.name = canonicalize_name(requirement.name)
            requirement.url = None
            requirements.append(requirement)
    return requirements


def holds(requirement: Requirement, version: str) -> bool:
    try:
        return requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False
