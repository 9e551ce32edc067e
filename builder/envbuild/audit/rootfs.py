"""An unpacked image: its files as they look from inside, and the wheels installed in it."""

import csv
import fnmatch
import glob
import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.audit.elf import Elf
from envbuild.base.errors import EnvbuildError
from envbuild.compat.tables import table
from envbuild.oci.tar import UnsafePathError
from envbuild.oci.tree import follow

_SHARED_OBJECT = re.compile(r"\.so(\.\d+)*$")


@cache
def _patterns(group: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, table("audit")[group])))


def listed(group: str, name: str) -> bool:
    """Whether `name` matches a pattern of this group in audit.toml."""
    return bool(_patterns(group).match(name))


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    files: dict[str, str]  # Paths from site-packages, each with the hash that its wheel gave it
    libraries: list[str]  # Its shared objects, as paths from the root


class RootFs:
    """Every path here is from the image's root. No link is ever followed out of it."""

    def __init__(self, root: Path, site_packages: str) -> None:
        self._root = root
        self._link_at = cache(self._read_link)
        self.elf = cache(lambda real: Elf(root / real))
        site = self.real(site_packages)
        if site is None or not (root / site).is_dir():
            raise EnvbuildError(f"{root} has no {site_packages}.", "Build the image again.")
        self.site = site
        wheels = map(self._distribution, self.glob(site, "*.dist-info"))
        self.distributions = {wheel.name: wheel for wheel in wheels}
        # The shared objects of all wheels, each with the wheel's name
        self.libraries = {path: each.name for each in self.distributions.values() for path in each.libraries}
        self._owners = {self.real(path): name for path, name in self.libraries.items()}

    def _read_link(self, path: str) -> str | None:
        try:
            return os.readlink(f"{self._root}/{path}")
        except (OSError, ValueError):
            return None

    def real(self, path: str) -> str | None:
        try:
            return follow(path, self._link_at)
        except UnsafePathError:
            return None

    def file(self, path: str) -> str | None:
        """The real path, if that is a plain file."""
        real = self.real(path)
        return real if real and os.path.isfile(f"{self._root}/{real}") else None

    def text(self, path: str) -> str:
        """Empty for a file that is not there."""
        real = self.file(path)
        return (self._root / real).read_bytes().decode("utf-8", "replace") if real else ""

    def glob(self, folder: str, pattern: str) -> list[str]:
        real = self.real(folder)
        names = os.listdir(self._root / real) if real is not None and (self._root / real).is_dir() else []
        return [f"{folder}/{name}" for name in sorted(fnmatch.filter(names, pattern))]

    def _distribution(self, info: str) -> Distribution:
        name, _, version = posixpath.basename(info).removesuffix(".dist-info").rpartition("-")
        try:
            rows = list(csv.reader(self.text(f"{info}/RECORD").splitlines()))
        except csv.Error as error:
            cause = f"/{info}/RECORD cannot be read: {error}."
            raise EnvbuildError(cause, f"Install {name} again.") from error
        files = {posixpath.normpath(row[0]): row[1] for row in rows if len(row) > 1}
        libraries = [f"{self.site}/{path}" for path in files if ".so" in path and _SHARED_OBJECT.search(path)]
        return Distribution(canonicalize_name(name), version, files, libraries)

    def in_site(self, patterns: Iterable[str]) -> list[str]:
        """The wheels' shared objects whose paths from site-packages match."""
        site = glob.escape(self.site)
        return [path for each in patterns for path in fnmatch.filter(self.libraries, f"{site}/{each}")]

    def shown(self, path: str) -> str:
        site = f"{self.site}/"
        return path.removeprefix(site) if path.startswith(site) else "/" + path.lstrip("/")

    def owner(self, path: str) -> str:
        return self._owners.get(path, "system")
