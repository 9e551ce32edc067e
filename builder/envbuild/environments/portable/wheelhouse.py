"""Handing locked wheels to uv, which checks each hash as it unpacks."""

import hashlib
import os
import shutil
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from envbuild.base import files
from envbuild.base.errors import EnvbuildError
from envbuild.base.progress import human_size
from envbuild.base.uv import run_uv
from envbuild.environments.portable import unpacked
from envbuild.environments.portable.install_spec import InstallSpec
from envbuild.environments.portable.state import SupportFiles
from envbuild.model.wheel import Wheel

# CUDA's wheels grow by about 1.8 when unpacked, and torch for the CPU by about 3.6.
_LEAST_GROWTH = 1.5
_OWN_FOLDERS = 48
_PAGES = 16


@dataclass(frozen=True)
class Wheelhouse:
    folder: Path
    """Keeps what uv has unpacked, so that the next install only makes links."""
    paths: Mapping[Wheel, Path]
    """Where each wheel is, or will be, under any name."""
    fetch: Callable[[Sequence[Wheel]], object] | None = None
    """Puts good copies of these wheels at their paths."""
    uv: Path | None = None

    def run(self, *arguments: str | Path, stdin: str = "") -> None:
        options = ("--quiet", "--cache-dir", self.folder / "uv")
        result = run_uv([*options, *arguments], stdin=stdin, program=self.uv, locked=True)
        if result.returncode:
            raise EnvbuildError(f"uv failed:\n{result.stderr.strip()}")

    def gather(self, wheels: Sequence[Wheel], target: Path) -> None:
        """Fetches what is missing, once it is clear that the install fits on the disks."""
        if absent := [wheel for wheel in wheels if not self.paths[wheel].exists()]:
            assert self.fetch
            self._require_room(wheels, target)
            self.fetch(absent)
        self._require_room(wheels, target)

    def link_flags(self, wheels: Sequence[Wheel], target: Path) -> list[str]:
        """For `install`, with which these wheels' files are the lock's, and are in no other environment."""
        changed, is_linked = unpacked.review(self.folder / "uv", wheels)
        if changed:
            self.run("cache", "clean", "--no-config", *changed)
        if not is_linked:
            return []
        require_room([(target, sum(map(self._unpacked, wheels)))])
        return ["--link-mode=copy"]

    def try_out(self, wheels: Sequence[Wheel], venv: Path, limits: Sequence[str]) -> None:
        """Raises EnvbuildError unless the wheels are within the limits, whose markers hold for the venv."""
        if limits:
            command: list[str | Path] = ["pip", "install", "--dry-run", "--python", venv, "--no-config"]
            command += [f"--find-links={place.as_uri()}" for place in self._find_links(wheels)]
            command += ["--offline", "--no-index", "--no-deps", "--constraints", "-"]
            self.run(*command, *(f"{each.name}=={each.version}" for each in wheels), stdin="\n".join(limits))

    def install(self, wheels: Sequence[Wheel], python: Path, *flags: str | Path) -> None:
        """uv unpacks every wheel before it changes the environment."""
        if not wheels:
            return
        lines = "".join(f"{each.name}=={each.version} --hash=sha256:{each.sha256}\n" for each in wheels)
        command: list[str | Path] = ["pip", "install", "--python", python, "--no-config", "--offline"]
        command += [f"--find-links={place.as_uri()}" for place in self._find_links(wheels)]
        command += ["--no-index", "--no-deps", "--require-hashes", *flags, "--requirements", "-"]
        try:
            self.run(*command, stdin=lines)
        except EnvbuildError as error:
            if not self.fetch:
                raise
            if "/archive-" in error.cause:  # A purge has taken what uv unpacked.
                self.run("cache", "clean", "--no-config", *(wheel.name for wheel in wheels))
            self.fetch(wheels)  # A cached wheel may be damaged. Hashing them all is too slow to do first.
            self.run(*command, stdin=lines)

    def _find_links(self, wheels: Sequence[Wheel]) -> Iterator[Path]:
        """uv's time grows with sources times wheels, so small wheels share pages that list them.

        uv unpacks a wheel anew for each source. So a page holds the same names, whatever else changes.
        """
        pages: dict[int, str] = defaultdict(str)
        for number, wheel in enumerate(sorted(wheels, key=lambda wheel: -wheel.size)):
            link = self._link(wheel)
            if number < _OWN_FOLDERS:
                yield link.parent
            else:
                pages[zlib.crc32(wheel.name.encode()) % _PAGES] += f'<a href="{link.as_uri()}"></a>\n'
        for text in map(str.encode, pages.values()):
            page = self.folder / "links" / f"{hashlib.sha256(text).hexdigest()}.html"
            files.write(page, text)
            yield page

    def _place(self, wheel: Wheel) -> Path:
        return self.folder / "links" / wheel.sha256 / wheel.file

    def _link(self, wheel: Wheel) -> Path:
        """The wheel under its real name. uv knows what it has unpacked by this path."""
        link = self._place(wheel)
        if not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            draft = link.with_name(os.urandom(8).hex())
            draft.symlink_to(self.paths[wheel].absolute())
            draft.replace(link)
        return link

    def _require_room(self, wheels: Sequence[Wheel], target: Path) -> None:
        needs = [(self.paths[wheel], wheel.size) for wheel in wheels if not self.paths[wheel].exists()]
        fresh = [wheel for wheel in wheels if not self._place(wheel).exists()]
        needs.append((self.folder, sum(map(self._unpacked, fresh))))
        if nearest(target).stat().st_dev != nearest(self.folder).stat().st_dev:  # Copies, not links
            needs.append((target, sum(map(self._unpacked, wheels))))
        require_room(needs)

    def _unpacked(self, wheel: Wheel) -> int:
        try:
            with zipfile.ZipFile(self.paths[wheel]) as archive:
                return sum(member.file_size for member in archive.infolist())
        except (FileNotFoundError, zipfile.BadZipFile):
            return int(wheel.size * _LEAST_GROWTH)


@dataclass(frozen=True)
class InstallSource:
    """All that an install needs, from a bundle or from the cache."""

    spec: InstallSpec
    support_files: SupportFiles
    open_wheelhouse: Callable[[Path], AbstractContextManager[Wheelhouse]]
    """Takes the folder that the wheels are for."""
    install_python: Callable[[Path], None] | None = None
    """Installs the lock's own Python into a new folder, if the lock has one."""


def require_room(needs: Iterable[tuple[Path, int]]) -> None:
    """`needs` gives the bytes to be written at each path. Those on one disk add up."""
    totals: Counter[int] = Counter()
    places: dict[int, Path] = {}
    for path, size in needs:
        place = nearest(path)
        device = place.stat().st_dev
        totals[device] += size
        places[device] = place
    for device, size in totals.items():
        free = shutil.disk_usage(places[device]).free
        if size > free:
            raise EnvbuildError(
                f"The disk of {places[device]} has {human_size(free)} free, and this needs at least "
                f"{human_size(size)}. Nothing was changed.",
                "Free some space, or use a folder on a larger disk. ENVBUILD_CACHE_DIR moves the cache.",
            )


def nearest(path: Path) -> Path:
    path = path.absolute()
    return next(place for place in (path, *path.parents) if place.exists())
