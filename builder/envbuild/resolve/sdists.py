"""Finding the source distribution of a package that has no wheel, and what it needs to build."""

import re
import tarfile
import tomllib
import zipfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import Version

from envbuild.base.archives import files_in_tar
from envbuild.base.errors import EnvbuildError
from envbuild.net.http import Missing
from envbuild.net.packages.fetcher import Fetcher, WrongHashError
from envbuild.net.packages.indexes import file_name, links, pages, with_login_of

_DEFAULT_BUILD = ["setuptools", "wheel"]
_MAX_PYPROJECT_BYTES = 1 << 20


@dataclass(frozen=True)
class Sdist:
    name: str
    version: Version
    file: str
    url: str

    def fetch(self, fetcher: Fetcher) -> Path:
        sha256, _ = fetcher.adopt(self.url)
        if parse_qs(urlsplit(self.url).fragment).get("sha256", [sha256])[0].lower() != sha256:
            raise WrongHashError(
                f"{self.file} does not have the hash that its index lists.", "Use another index."
            )
        return fetcher.cache.file(sha256)


def newest(fetcher: Fetcher, name: str, spans: Collection[SpecifierSet]) -> Sdist | None:
    """From the first source that has one, so that a public package cannot stand in for a private one."""
    for page in pages(fetcher.settings, name):
        found = {}
        with suppress(Missing):
            for url in links(fetcher.http, page):
                with suppress(InvalidSdistFilename):
                    package, version = parse_sdist_filename(file_name(url))
                    if package == name:
                        found[version] = Sdist(name, version, file_name(url), with_login_of(page, url))
        fitting = [version for span in spans for version in span.filter(found)]
        if fitting:
            return found[max(fitting)]
    return None


def build_requirements(sdist: Sdist, path: Path) -> list[str]:
    try:
        settings = tomllib.loads(_pyproject(sdist, path).decode())
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, ValueError) as error:
        raise EnvbuildError(f"{sdist.file} cannot be read: {error}.", "Pin another version.") from None
    requires = list(map(str, settings.get("build-system", {}).get("requires", _DEFAULT_BUILD)))
    # Older setuptools asks for wheel only once it is running.
    return [*requires, "wheel"] if any("setuptools" in line for line in requires) else requires


def _pyproject(sdist: Sdist, path: Path) -> bytes:
    top_level = re.compile(r"[^/]+/pyproject\.toml").fullmatch
    if sdist.file.endswith(".zip"):
        with zipfile.ZipFile(path) as zipped:
            for name in filter(top_level, zipped.namelist()):
                return zipped.open(name).read(_MAX_PYPROJECT_BYTES)
        return b""
    with path.open("rb") as file:
        for _, content in files_in_tar(file, top_level):
            return content.read(_MAX_PYPROJECT_BYTES)
    return b""
