"""The validated profile."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envbuild.base.files import fingerprint
from envbuild.compat import Gpu, Target
from envbuild.compat.platforms import ARCHES, RELEASES, Arch, Release
from envbuild.model.profile.addresses import Address

FORMAT = 1
_TORCH_GLIBC = "2.28"
"""Assumed until a lock says what the base has."""


@dataclass(frozen=True)
class Cpu:
    label: str
    vendor: str | None
    flags: tuple[str, ...]


CPUS = {
    "avx2": Cpu("x86-64 CPU with AVX2", None, ("avx2",)),
    # Every Xeon with AMX also has AVX-512.
    "xeon": Cpu("Xeon with AVX-512 or AMX", "GenuineIntel", ("avx512f",)),
    "arm64": Cpu("64-bit Arm CPU", None, ()),
}


@dataclass(frozen=True)
class Hardware:
    gpu: Gpu | None = None
    count: int = 1
    cuda: str | None = None
    driver: str | None = None
    cpu: str = "avx2"

    @property
    def arch(self) -> Arch:
        return ARCHES["aarch64" if self.cpu == "arm64" else "x86_64"]

    def __str__(self) -> str:
        if self.gpu is None:
            return CPUS[self.cpu].label
        return self.gpu.name if self.count == 1 else f"{self.count} x {self.gpu.name}"


@dataclass(frozen=True)
class LocalWheel:
    requirement: str
    path: Path
    sha256: str


@dataclass(frozen=True)
class Direct:
    name: str
    requirement: str
    """The name with its extras and marker, as `Profile.packages` has it."""
    address: Address


@dataclass(frozen=True)
class Profile:
    name: str
    path: Path
    description: str = ""
    python: str = "3.11"
    """Every torch from 2.1 on has a build for this default."""
    base: str | None = None
    packages: tuple[str, ...] = ()
    wheels: tuple[LocalWheel, ...] = ()
    """Files behind some of `packages`."""
    direct: tuple[Direct, ...] = ()
    """Addresses behind some of `packages`. They reach neither the lock nor the image."""
    builds: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """What packages need in order to be built, by name."""
    constraints: tuple[str, ...] = ()
    """Limits on the versions of packages. They add no package."""
    imports: tuple[str, ...] = ()
    """More modules that must import."""
    own_code: tuple[Path, ...] = ()
    """Files and folders of Python, whose imports of locked packages are proven too."""
    pytorch_index: bool = False
    apt: tuple[str, ...] = ()
    hardware: Hardware = Hardware()
    env: Mapping[str, str] = field(default_factory=dict)
    checks: Mapping[str, str] = field(default_factory=dict)
    """The profile's own check scripts: file name to source."""
    rules: tuple[Mapping[str, Any], ...] = ()
    waive: Mapping[str, str] = field(default_factory=dict)

    @property
    def source_keys(self) -> list[str]:
        """Stand in a lock for the addresses behind some of `packages`, and for `builds`."""
        keys = [f"{item.name} {item.address.key}" for item in self.direct]
        return [*keys, fingerprint(self.builds)[:16]] if self.builds else keys

    @property
    def release(self) -> Release:
        return RELEASES[self.python]

    @property
    def target(self) -> Target:
        hardware = self.hardware
        return Target(
            gpu=hardware.gpu,
            count=hardware.count,
            cuda=hardware.cuda,
            driver=hardware.driver,
            python=self.python,
            arch=hardware.arch.name,
            glibc=self.release.glibc if self.python in RELEASES else _TORCH_GLIBC,
        )
