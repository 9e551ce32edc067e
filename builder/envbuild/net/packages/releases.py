"""The releases of a package that the user's sources list."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    parse_sdist_filename,
    parse_wheel_filename,
)
from packaging.version import Version

from envbuild.net.http import Missing
from envbuild.net.packages.fetcher import Fetcher
from envbuild.net.packages.indexes import Link, listed, pages, with_login_of


@dataclass(frozen=True)
class Release:
    version: Version
    files: Sequence[Link]

    @property
    def uploaded(self) -> date | None:
        """Not every index tells."""
        return min((file.uploaded for file in self.files if file.uploaded), default=None)

    @property
    def has_wheel(self) -> bool:
        return any(file.name.endswith(".whl") for file in self.files)


def releases(fetcher: Fetcher, package: str) -> list[Release]:
    """Oldest first, and none that is yanked. As for uv, find-links count, and the first index with any."""
    files: dict[Version, list[Link]] = {}
    for page in pages(fetcher.settings, package):
        known = False
        with suppress(Missing):
            for link in listed(fetcher.http, page):
                if version := _version_of(link.name, package):
                    known = True
                    if not link.yanked:
                        files.setdefault(version, []).append(link._replace(url=with_login_of(page, link.url)))
        if known and page not in fetcher.settings.find_links:
            break
    return [Release(version, files[version]) for version in sorted(files)]


def _version_of(file: str, package: str) -> Version | None:
    """None for a file of another package, or of another kind."""
    try:
        name, version, *_ = (
            parse_wheel_filename(file) if file.endswith(".whl") else parse_sdist_filename(file)
        )
    except (InvalidWheelFilename, InvalidSdistFilename):
        return None
    return version if name == package else None
