"""One fixed state of a package's source."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from envbuild.model.origin import INDEX
from envbuild.net.packages.fetcher import Fetcher, WrongHashError
from envbuild.net.packages.indexes import file_name
from envbuild.net.packages.releases import Release


@dataclass(frozen=True)
class Source:
    name: str
    kind: str
    """As in `Origin`, like `pin` and `address`."""
    pin: str
    label: str
    """What messages call it."""
    fetch: Callable[[], Path] = field(compare=False, repr=False)
    """Gives its archive in the cache, which has one top folder unless it is a wheel."""
    address: str = ""
    subdirectory: str = ""
    wheel_file: str = ""
    """The file's name, if the source is a wheel already."""
    tag: str = ""
    """The version of a folder that would ask git for it."""

    @property
    def identity(self) -> tuple[str, ...]:
        """All of it that decides what a build gives."""
        return self.pin, self.subdirectory, self.tag

    @classmethod
    def of_release(cls, fetcher: Fetcher, name: str, release: Release) -> "Source | None":
        """The release's sdist, if it has one. It is downloaded once something needs it."""
        sdists = [link for link in release.files if not link.name.endswith(".whl")]
        if not sdists:
            return None
        link = min(sdists, key=lambda link: link.name)
        listed = parse_qs(urlsplit(link.url).fragment).get("sha256", [""])[0].lower()
        sha256 = listed or hash_at(fetcher, link.url)
        return cls(name, INDEX, sha256, link.name, partial(_download, fetcher, link.url, sha256))


def hash_at(fetcher: Fetcher, url: str) -> str:
    """Brings the file into the cache."""
    return fetcher.once(url, lambda: fetcher.adopt(url)[0])


def _download(fetcher: Fetcher, url: str, sha256: str) -> Path:
    path = fetcher.cache.file(sha256)
    if not path.exists() and hash_at(fetcher, url) != sha256:
        cause = f"{file_name(url)} does not have the hash that its index lists."
        raise WrongHashError(cause, "Use another index.")
    return path
