"""Handing locked wheels to uv, which checks each hash as it unpacks."""

import hashlib
import os
import re
import shutil
import subprocess
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild.base import files
from envbuild.base.errors import EnvbuildError
from envbuild.base.progress import human_size
from envbuild.environments.portable.recipe import Pin

# uv's other variables would let the shell decide what is installed, or where.
_FOR_FINDING_PYTHON = re.compile(r"UV_(PYTHON_\w+|OFFLINE|NATIVE_TLS|SYSTEM_CERTS|(NO_)?MANAGED_PYTHON)")
# CUDA's wheels grow by about 1.8 when unpacked, and torch for the CPU by about 3.6.
_LEAST_GROWTH = 1.5
_OWN_SOURCES, _PAGES = 48, 16


@dataclass(frozen=True)
class Wheelhouse:
    uv: str | Path
    folder: Path
    """Keeps what uv has unpacked, so that the next install only makes links."""
    paths: Mapping[Pin, Path]
    """Where each wheel is, or will be, under any name."""
    fetch: Callable[[Sequence[Pin]], object] | None = None
    """Puts good copies of these wheels at their paths."""

    def run(self, *arguments: str | Path, stdin: str = "") -> None:
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("UV_") or _FOR_FINDING_PYTHON.fullmatch(name)
        }
        result = subprocess.run(
            [self.uv, "--color=never", "--quiet", "--cache-dir", self.folder / "uv", *arguments],
            input=stdin,
            env=env | {"UV_NO_WRAP": "1"},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if result.returncode:
            raise EnvbuildError(f"uv failed:\n{result.stderr.strip()}")

    def gather(self, pins: Sequence[Pin], target: Path) -> None:
        """Fetches what is missing, once it is clear that the install fits on the disks."""
        if absent := [pin for pin in pins if not self.paths[pin].exists()]:
            assert self.fetch
            self._require_room(pins, target)
            self.fetch(absent)
        self._require_room(pins, target)

    def install(self, pins: Sequence[Pin], python: Path, *flags: str | Path) -> None:
        """uv unpacks every wheel before it changes the environment."""
        if not pins:
            return
        sources = [part for place in self._sources(pins) for part in ("--find-links", place.as_uri())]
        lines = "".join(f"{pin.name}=={pin.version} --hash=sha256:{pin.sha256}\n" for pin in pins)
        command = ["pip", "install", "--python", python, "--no-config", "--offline", "--no-index", *sources]
        command += ["--no-deps", "--require-hashes", *flags, "--requirements", "-"]
        try:
            self.run(*command, stdin=lines)  # type: ignore[arg-type]
        except EnvbuildError:
            if not self.fetch:
                raise
            self.fetch(pins)  # A cached wheel may be damaged. Hashing them all is too slow to do first.
            self.run(*command, stdin=lines)  # type: ignore[arg-type]

    def _sources(self, pins: Sequence[Pin]) -> Iterator[Path]:
        """uv's time grows with sources times wheels, so small wheels share pages that list them.

        uv unpacks a wheel anew for each source. So a page holds the same names, whatever else changes.
        """
        pages: dict[int, str] = defaultdict(str)
        for number, pin in enumerate(sorted(pins, key=lambda pin: -pin.size)):
            if number < _OWN_SOURCES:
                yield self._link(pin).parent
            else:
                pages[zlib.crc32(pin.name.encode()) % _PAGES] += (
                    f'<a href="{self._link(pin).as_uri()}"></a>\n'
                )
        for text in map(str.encode, pages.values()):
            files.write(page := self.folder / "links" / f"{hashlib.sha256(text).hexdigest()}.html", text)
            yield page

    def _place(self, pin: Pin) -> Path:
        return self.folder / "links" / pin.sha256 / pin.file

    def _link(self, pin: Pin) -> Path:
        """The wheel under its real name. uv knows what it has unpacked by this path."""
        link = self._place(pin)
        if not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            (draft := link.with_name(os.urandom(8).hex())).symlink_to(self.paths[pin].absolute())
            draft.replace(link)
        return link

    def _require_room(self, pins: Sequence[Pin], target: Path) -> None:
        needs = [(self.paths[pin], pin.size) for pin in pins if not self.paths[pin].exists()]
        fresh = [pin for pin in pins if not self._place(pin).exists()]
        needs.append((self.folder, sum(map(self._unpacked, fresh))))
        if nearest(target).stat().st_dev != nearest(self.folder).stat().st_dev:  # Copies, not links
            needs.append((target, sum(map(self._unpacked, pins))))
        require_room(needs)

    def _unpacked(self, pin: Pin) -> int:
        import zipfile

        try:
            with zipfile.ZipFile(self.paths[pin]) as wheel:
                return sum(member.file_size for member in wheel.infolist())
        except (FileNotFoundError, zipfile.BadZipFile):
            return int(pin.size * _LEAST_GROWTH)


def require_room(needs: Iterable[tuple[Path, int]]) -> None:
    """`needs` gives the bytes to be written at each path. Those on one disk add up."""
    totals: Counter[int] = Counter()
    places: dict[int, Path] = {}
    for path, size in needs:
        device = (place := nearest(path)).stat().st_dev
        totals[device] += size
        places[device] = place
    for device, size in totals.items():
        if size > (free := shutil.disk_usage(places[device]).free):
            raise EnvbuildError(
                f"The disk of {places[device]} has {human_size(free)} free, and this needs at least "
                f"{human_size(size)}. Nothing was changed.",
                "Free some space, or use a folder on a larger disk. ENVBUILD_CACHE_DIR moves the cache.",
            )


def nearest(path: Path) -> Path:
    path = path.absolute()
    return next(place for place in (path, *path.parents) if place.exists())
