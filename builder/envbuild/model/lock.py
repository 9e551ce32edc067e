"""What a lock holds."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.base.files import fingerprint
from envbuild.compat import Note, Target
from envbuild.compat.platforms import RELEASES, Arch, Release
from envbuild.compat.requirements import Requirements
from envbuild.model import layout
from envbuild.model.conda_package import CondaPackage
from envbuild.model.origin import INDEX, Origin
from envbuild.model.profile import Profile
from envbuild.model.repair import Repair
from envbuild.model.wheel import Wheel

_FINE_MARKER = re.compile(r";.*(full_version|implementation|platform_(release|version))")
"""Only the resolver can tell whether such a marker holds in the image."""


class DebGoneError(EnvbuildError):
    """A locked Debian file is no longer on any source."""

    def __init__(self, deb: "Deb", cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.deb = deb


@dataclass(frozen=True)
class Deb:
    name: str
    version: str
    archive: str
    path: str
    """From the root of the archive."""
    size: int
    sha256: str
    seen: str
    """A day on which the archive had it, by which a snapshot is found."""

    @property
    def file(self) -> str:
        return self.path.rpartition("/")[2]


LockedFile = Wheel | Deb | CondaPackage


@dataclass(frozen=True)
class BaseSystem:
    """What the wheels of an image run on."""

    python: str
    """The interpreter's path in the image."""
    python_version: str
    glibc: str


@dataclass(frozen=True)
class BaseImage:
    """The profile's own `base`. Its name stays in the profile, and its other variables in the image."""

    digest: str
    python: str
    python_version: str
    glibc: str
    search_path: str
    library_path: str


@dataclass(frozen=True)
class PayloadPin:
    """The smoke suite and the guards that go into the image, and the release of envbuild they came from."""

    version: str
    sha256: str

    def __str__(self) -> str:
        return f"{self.version}+{self.sha256[:8]}"


PAYLOAD_NAME = "envbuild"
"""What `--upgrade-package` and the list of moves call that pin."""
PYTHON_NAME = "python"
"""What they call conda-forge's Python, which moves together with its libraries."""
FORMAT_1_PAYLOAD = PayloadPin("0.1.0", "1d014e96de06afa066ef34dc566315d97e99b40e7b918b360e11a19b9b4898bb")
"""A lock of format 1 has no such pin, and only this release wrote that format."""


@dataclass(frozen=True)
class Lock:
    inputs: Mapping[str, Any]
    cuda: str | None
    wheels: tuple[Wheel, ...]
    installer: Wheel
    """The uv that the Dockerfile installs with. It does not stay in the image."""
    payload: PayloadPin
    base: tuple[Deb, ...]
    extras: tuple[Deb, ...]
    notes: tuple[Note, ...] = ()
    image: BaseImage | None = None
    built: tuple[str, ...] = ()
    """Packages whose wheels no index has, since they were built here or come from an address."""
    origins: tuple[Origin, ...] = ()
    repairs: tuple[Repair, ...] = ()
    interpreter: tuple[CondaPackage, ...] = ()
    """conda-forge's Python and its libraries, where the base does not have the profile's."""

    @property
    def packages(self) -> dict[str, str]:
        return {wheel.name: wheel.version for wheel in self.wheels}

    @property
    def debs(self) -> tuple[Deb, ...]:
        return self.base + self.extras

    @property
    def upgradable(self) -> set[str]:
        """The names that `--upgrade-package` takes."""
        python = [PYTHON_NAME] if self.interpreter else []
        return {PAYLOAD_NAME, *python, *self.packages, *(deb.name for deb in self.debs)}

    @property
    def own_wheels(self) -> list[Wheel]:
        """Those that no index has, and that are therefore kept beside the lock."""
        return [w for w in self.wheels if w.sha256 in self.inputs.get("wheels", ()) or w.name in self.built]

    def system(self, profile: Profile) -> BaseSystem:
        for package in self.interpreter:
            if package.name == PYTHON_NAME:
                path = f"{layout.PYTHON}/bin/python{profile.python}"
                return BaseSystem(path, package.version, profile.release.glibc)
        return system_of(profile, self.base, self.image)

    def has_base_for(self, release: Release, arch: Arch) -> bool:
        same_release = RELEASES.get(str(self.inputs.get("python"))) == release
        return bool(self.base) and same_release and self.inputs.get("arch") == arch.name

    def target(self, profile: Profile) -> Target:
        return replace(profile.target, glibc=self.system(profile).glibc)

    def changed_inputs(self, profile: Profile) -> list[str]:
        """The settings in which the profile differs from the one that was locked, or else what was edited."""
        now = inputs_of(profile)
        changed = sorted(key for key in {*now, *self.inputs} if now.get(key) != self.inputs.get(key))
        return changed or [f"the locked {name}" for name in self._unmet(profile)]

    def _unmet(self, profile: Profile) -> list[str]:
        """Packages that the profile names and the lock lacks, or has outside the profile's range."""
        lines, constraints = (
            [line for line in each if not _FINE_MARKER.search(line)]
            for each in (profile.packages, profile.constraints)
        )
        wanted, locked = Requirements.of(lines, profile.target, constraints), self.packages
        refused = (
            name
            for name, span in wanted.spans.items()
            if name in locked and not span.contains(locked[name], prereleases=True)
        )
        return sorted({*(wanted.named - locked.keys()), *refused})


@dataclass(frozen=True)
class Upgrade:
    """Which pins may move although the profile does not force them to."""

    python: bool = False
    system: bool = False
    payload: bool = False
    packages: Collection[str] = ()

    def __bool__(self) -> bool:
        return bool(self.python or self.system or self.payload or self.packages)


def inputs_of(profile: Profile) -> dict[str, Any]:
    """All of a profile that decides what is locked."""
    hardware = profile.hardware
    inputs = {
        "python": profile.python,
        "arch": hardware.arch.name,
        "gpu": hardware.gpu.name if hardware.gpu else None,
        "count": hardware.count if hardware.gpu else None,
        "cuda": hardware.cuda,
        "driver": hardware.driver,
        "packages": list(profile.packages),
        "constraints": list(profile.constraints),
        "sources": profile.source_keys,
        "wheels": [wheel.sha256 for wheel in profile.wheels],
        "base": fingerprint(profile.base) if profile.base else None,
        "pytorch-index": profile.pytorch_index,
        "apt": list(profile.apt),
        "rules": fingerprint(profile.rules) if profile.rules else None,
        "waive": sorted(profile.waive),
    }
    return {key: value for key, value in inputs.items() if value}


def system_of(profile: Profile, base: tuple[Deb, ...], image: BaseImage | None) -> BaseSystem:
    if image:
        return BaseSystem(image.python, image.python_version, image.glibc)
    for deb in base:
        if deb.name == f"python{profile.python}":
            return BaseSystem(f"/usr/bin/{deb.name}", deb.version.partition("-")[0], profile.release.glibc)
    raise UsageError(f"The lock has no Python {profile.python}.", "Run `envbuild lock --upgrade`.")


def moves(old: Lock, new: Lock) -> list[str]:
    """One line for each package that was added, removed or changed."""
    lines = []
    if old.image and new.image and old.image != new.image:
        lines.append(f"base {old.image.digest} -> {new.image.digest}")
    if old.payload != new.payload:
        lines.append(f"{PAYLOAD_NAME} {old.payload} -> {new.payload}")
    for versions in (_interpreter_versions, _wheel_versions, _deb_versions):
        was, now = versions(old), versions(new)
        for name in sorted({*was, *now}):
            if was.get(name) != now.get(name):
                lines.append(f"{name} {was.get(name, '(none)')} -> {now.get(name, '(removed)')}")
    return lines


def _interpreter_versions(lock: Lock) -> dict[str, str]:
    """Python's libraries are named after it, since Debian and the wheels have namesakes."""
    versions = {}
    for package in lock.interpreter:
        name = package.name if package.name == PYTHON_NAME else f"{PYTHON_NAME}/{package.name}"
        versions[name] = f"{package.version}-{package.build}"
    return versions


def _wheel_versions(lock: Lock) -> dict[str, str]:
    """A commit, a URL's file or a folder can change while its version stays."""
    pins = {origin.name: origin.pin for origin in lock.origins if origin.kind != INDEX}
    return lock.packages | {name: f"{lock.packages.get(name)} ({pin[:12]})" for name, pin in pins.items()}


def _deb_versions(lock: Lock) -> dict[str, str]:
    return {deb.name: deb.version for deb in lock.debs}
