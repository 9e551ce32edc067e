"""Where a locked wheel can be had: find-links, then simple indexes, then PyTorch's."""

import threading
from collections.abc import Callable
from datetime import date
from functools import cache, partial
from html.parser import HTMLParser
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from envbuild.model.wheel import Wheel
from envbuild.net.http import Missing, Unavailable, local_path
from envbuild.net.packages.client import PackageClient
from envbuild.net.packages.settings import IndexSettings, host_of, torch_index

_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
_REMOTE = ("http://", "https://")


class Link(NamedTuple):
    url: str
    uploaded: date | None = None
    yanked: bool = False
    requires_python: str = ""

    @property
    def name(self) -> str:
        return file_name(self.url)


class WheelFinder:
    def __init__(self, http: PackageClient) -> None:
        self._http = http
        self._flat = cache(lambda page: _by_name(links(http, page)))
        self._mutex = threading.Lock()

    def sources(self, wheel: Wheel, settings: IndexSettings) -> list[Callable[[], str]]:
        """One look-up for each source. It returns a URL, or raises Missing or Unavailable."""
        places = pages(settings, wheel.name)
        if settings.indexes and wheel.torch_build:
            places.append(f"{torch_index(wheel.torch_build)}/{wheel.name}/")
        return [partial(self._find, page, wheel.file.lower(), page in settings.find_links) for page in places]

    def _find(self, page: str, name: str, flat: bool) -> str:
        if flat:  # One page for all wheels, so it is read once.
            with self._mutex:
                listed = self._flat(page)
        else:
            listed = _by_name(links(self._http, page, name))
        if name not in listed:
            raise Missing(f"{page} does not list it.")
        return with_login_of(page, listed[name])


def pages(settings: IndexSettings, package: str) -> list[str]:
    """Every place in the user's settings that may list a package's files."""
    return [*settings.find_links, *(f"{index.rstrip('/')}/{package}/" for index in settings.indexes)]


def with_login_of(page: str, url: str) -> str:
    """`url` with the page's login, but only if it is on the very same server."""
    source, target = urlsplit(page), urlsplit(url)
    if (source.scheme, host_of(page)) == (target.scheme, target.netloc):
        return target._replace(netloc=source.netloc).geturl()
    return url


def file_name(url: str) -> str:
    return unquote(url.partition("#")[0].partition("?")[0].rpartition("/")[2])


def _by_name(urls: list[str]) -> dict[str, str]:
    return {file_name(url).lower(): url for url in reversed(urls)}


def links(http: PackageClient, page: str, having: str = "") -> list[str]:
    return [link.url for link in listed(http, page, having)]


def listed(http: PackageClient, page: str, having: str = "") -> list[Link]:
    """A page can list thousands of files. Those without `having` in lower case may be left out unparsed."""
    if path := local_path(page):
        path = path.absolute()
        listing = path / "index.html" if path.is_dir() else path
        beside = [Link(file.as_uri()) for file in path.iterdir()] if path.is_dir() else []
        text = listing.read_text(encoding="utf-8", errors="replace") if listing.is_file() else ""
        return beside + _anchors(text, listing.as_uri())
    response = http.page(page, _ACCEPT)
    try:
        if "json" in response.headers.get("Content-Type", ""):
            files = [file for file in response.json()["files"] if having in unquote(file["url"]).lower()]
            found = [_json_link(response.url, file) for file in files]
        else:
            found = _anchors(response.content.decode(errors="replace"), response.url, having)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Unavailable(f"{page} is not a package index.", "Check its URL.") from None
    return [link for link in found if link.url.lower().startswith(_REMOTE)]


def _json_link(base: str, file: dict[str, Any]) -> Link:
    sha256 = file.get("hashes", {}).get("sha256")
    url = _absolute(base, file["url"]) + (f"#sha256={sha256}" if sha256 else "")
    return Link(
        url, _day(file.get("upload-time")), bool(file.get("yanked")), file.get("requires-python") or ""
    )


def _absolute(base: str, url: str) -> str:
    """Joining is the larger part of reading a page, and most links need none."""
    return url if url.startswith(_REMOTE) else urljoin(base, url)


def _day(time: str | None) -> date | None:
    try:
        return date.fromisoformat((time or "")[:10])
    except ValueError:
        return None


def _anchors(html: str, base: str, having: str = "") -> list[Link]:
    found = []

    class Collector(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            nonlocal base
            given = dict(attrs)
            href = given.get("href")
            if href and tag == "base":
                base = urljoin(base, href)
            elif href and tag == "a" and having in unquote(href).lower():
                uploaded = _day(given.get("data-upload-time"))
                python = given.get("data-requires-python") or ""
                found.append(Link(_absolute(base, href), uploaded, "data-yanked" in given, python))

    Collector().feed(html)
    return found
