"""The releases of a package that the user's sources list."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import lru_cache, partial

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envbuild.compat.wheel_tags import Interpreter
from envbuild.net.http import Missing
from envbuild.net.packages.client import Refused
from envbuild.net.packages.fetcher import Fetcher
from envbuild.net.packages.indexes import Link, listed, pages, with_login_of

_WHEEL = re.compile(r"([^-]+)-([^-]+)(?:-\d[^-]*)?(?:-[^-]+){3}\.whl")
_SDIST = re.compile(r"(.+)-([^-]+)\.(?:tar\.gz|tar\.bz2|tar\.xz|tgz|zip)")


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

    @property
    def sdist(self) -> Link | None:
        return next((file for file in self.files if not file.name.endswith(".whl")), None)

    def wheels_for(self, python: Interpreter) -> list[str]:
        names = (file.name for file in self.files if python.meets(file.requires_python))
        return [name for name in names if name.endswith(".whl") and python.installs(name)]

    def suits(self, python: Interpreter) -> bool:
        """Whether it has a wheel for that Python, or an sdist that does not refuse it."""
        sdist = self.sdist
        return bool((sdist and python.meets(sdist.requires_python)) or self.wheels_for(python))


def releases(
    fetcher: Fetcher, package: str, python: Interpreter | None = None, *, yanked: bool = False
) -> list[Release]:
    """Oldest first. With `python`, only those that suit it. The sources are asked once for each fetcher."""

    def select() -> list[Release]:
        files = fetcher.once(("files", package), partial(_files, fetcher, package))
        found = [Release(v, [file for file in links if yanked or not file.yanked]) for v, links in files]
        return [release for release in found if release.files and (python is None or release.suits(python))]

    return list(fetcher.once(("releases", package, python, yanked), select))


def _files(fetcher: Fetcher, package: str) -> list[tuple[Version, list[Link]]]:
    """As for uv, find-links count, and the first index with any, unless all indexes are weighed alike."""
    settings = fetcher.settings
    files: dict[Version, list[Link]] = {}
    for page in pages(settings, package):
        flat = page in settings.find_links
        read = partial(listed, fetcher.http, page)
        known = False
        with suppress(Missing, Refused):  # Some indexes, such as PyTorch's, refuse names that they lack.
            for link in fetcher.once(("page", page), read) if flat else read():
                if version := _version_of(link.name, package):
                    known = True
                    with_login = link._replace(url=with_login_of(page, link.url)) if "@" in page else link
                    files.setdefault(version, []).append(with_login)
        if known and not flat and not settings.all_indexes:
            break
    return [(version, files[version]) for version in sorted(files)]


def _version_of(file: str, package: str) -> Version | None:
    """None for a file of another package, or of another kind."""
    match = _WHEEL.fullmatch(file) or _SDIST.fullmatch(file)
    return _parsed(match[1], match[2], package) if match else None


@lru_cache(256)
def _parsed(name: str, version: str, package: str) -> Version | None:
    try:
        return Version(version) if canonicalize_name(name) == package else None
    except InvalidVersion:
        return None
