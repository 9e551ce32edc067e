"""The Debian releases and processor architectures that images are built for."""

import platform
from dataclasses import dataclass


@dataclass(frozen=True)
class Release:
    suite: str
    number: str
    python: str
    glibc: str
    needs: tuple[str, ...] = ()

    @property
    def python_path(self) -> str:
        return f"/usr/bin/python{self.python}"

    @property
    def base_packages(self) -> tuple[str, ...]:
        """apt's words for the base. triton compiles C against Python.h on first use."""
        system = ("?essential", "apt", "ca-certificates", "mawk", "netbase", "tzdata", *self.needs)
        return (*system, "python3", "python3-venv", "libpython3-dev", "gcc", "libc6-dev")


@dataclass(frozen=True)
class Arch:
    name: str
    debian: str
    conda: str
    loader: str
    ld_cache_flags: int

    @property
    def library_dir(self) -> str:
        return f"usr/lib/{self.name}-linux-gnu"


_BOOKWORM = Release("bookworm", "12", "3.11", "2.36", needs=("usr-is-merged",))
_TRIXIE = Release("trixie", "13", "3.13", "2.41")
RELEASES = {"3.10": _BOOKWORM, "3.11": _BOOKWORM, "3.12": _BOOKWORM, "3.13": _TRIXIE, "3.14": _BOOKWORM}
"""By a profile's Python. One that is not the release's own comes from conda-forge, and runs on bookworm:
every CUDA from 12.0 on takes its gcc, and its glibc loads old wheels that ask for an executable stack."""
PYTHONS = tuple(RELEASES)
"""Those that a profile can have without a base of its own."""
ARCHES = {
    arch.name: arch
    for arch in (
        Arch("x86_64", "amd64", "linux-64", "ld-linux-x86-64.so.2", 0x0303),
        Arch("aarch64", "arm64", "linux-aarch64", "ld-linux-aarch64.so.1", 0x0A03),
    )
}


def runs_here(arch: Arch) -> bool:
    return (platform.system(), platform.machine()) == ("Linux", arch.name)
