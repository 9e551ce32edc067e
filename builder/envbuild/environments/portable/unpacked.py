"""uv's unpacked copies of wheels. Environments link to them, so an edit in one would reach the next."""

import base64
import csv
import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from envbuild.model.wheel import Wheel


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def release_of(info: Path) -> tuple[str, str]:
    """The name and version of a `.dist-info` folder."""
    name, _, version = info.stem.partition("-")
    return normalised(name), version


def review(uv_cache: Path, wheels: Iterable[Wheel]) -> tuple[list[str], bool]:
    """The packages whose copies have changed, and whether an environment links to one of the others."""
    wanted = {(wheel.name, wheel.version) for wheel in wheels}
    changed, is_linked = [], False
    for info in uv_cache.glob("archive-*/*/*.dist-info") if wanted else ():
        if release_of(info) in wanted:
            try:
                is_linked |= max(_links_of_sound_files(info), default=1) > 1
            except (OSError, ValueError, csv.Error):
                changed.append(release_of(info)[0])
    return changed, is_linked


def _links_of_sound_files(info: Path) -> Iterator[int]:
    """Raises ValueError at a file that has changed. Only those written since the unpacking are read."""
    root = info.parent
    unpacked = root.stat().st_ctime_ns
    for name, digest, _ in filter(None, csv.reader((info / "RECORD").read_text("utf-8").splitlines())):
        status = (root / name).stat()
        if digest and status.st_mtime_ns > unpacked:
            algorithm, _, wanted = digest.partition("=")
            found = hashlib.new(algorithm, (root / name).read_bytes()).digest()
            if base64.urlsafe_b64encode(found).decode().rstrip("=") != wanted:
                raise ValueError(name)
        yield status.st_nlink
