"""Where Debian's files can be had: a configured mirror or the host's own, then Debian's snapshots."""

import os
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from urllib.parse import quote

from envbuild.model.lock import Deb

MAIN, SECURITY = "debian", "debian-security"
SNAPSHOT = "https://snapshot.debian.org/archive"
HOST_APT = Path("/etc/apt")

_SUITE = re.compile(r"(buster|bullseye|bookworm|trixie|forky|duke|sid|(old)*stable|testing|unstable)(-\w+)?")


def mirrors(apt_folder: Path | None = None) -> dict[str, list[str]]:
    """Root URLs for each of the two archives, best first."""
    main = os.environ.get("ENVBUILD_DEBIAN_MIRROR", "").rstrip("/")
    found = {MAIN: [main], SECURITY: [f"{main}-security"]} if main else named_in(apt_folder or HOST_APT)
    if security := os.environ.get("ENVBUILD_DEBIAN_SECURITY_MIRROR", "").rstrip("/"):
        found[SECURITY] = [security]
    return found


def named_in(apt_folder: Path) -> dict[str, list[str]]:
    """Those that apt's settings in this folder name."""
    found: dict[str, list[str]] = {MAIN: [], SECURITY: []}
    for url, suite in _debians_sources(apt_folder):
        found[SECURITY if suite.endswith("-security") else MAIN].append(url.rstrip("/"))
    return {archive: list(dict.fromkeys(urls)) for archive, urls in found.items()}


def snapshots(archive: str, day: str) -> list[str]:
    """The archive as it was at the end and at the start of a day. A file seen that day is in one."""
    base = os.environ.get("ENVBUILD_DEBIAN_SNAPSHOT", SNAPSHOT).rstrip("/")
    return [f"{base}/{archive}/{day.replace('-', '')}T{time}Z" for time in ("235959", "000000") if base]


def deb_urls(deb: Deb, known: dict[str, list[str]]) -> list[str]:
    return [f"{root}/{quote(deb.path)}" for root in (*known[deb.archive], *snapshots(deb.archive, deb.seen))]


def _debians_sources(apt_folder: Path) -> Iterator[tuple[str, str]]:
    """The URL and suite of each apt source that is Debian's own, not a vendor's or Ubuntu's."""
    parts = apt_folder / "sources.list.d"
    extra = sorted([*parts.glob("*.list"), *parts.glob("*.sources")])
    for path in [*apt_folder.glob("sources.list"), *extra]:
        for source in _stanzas(path):
            signer = source.get("signed-by", "debian-archive")
            if "deb" not in source.get("types", "").split() or source.get("enabled") == "no":
                continue
            if "main" not in source.get("components", "").split() or "debian-archive" not in signer:
                continue
            suites = filter(_SUITE.fullmatch, source.get("suites", "").split())
            yield from product(_expand(source.get("uris", "").split()), suites)


def _stanzas(path: Path) -> Iterator[dict[str, str]]:
    if not os.access(path, os.R_OK):
        return
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines()
    if path.suffix == ".sources":
        from debian.deb822 import Deb822

        for stanza in Deb822.iter_paragraphs(lines, use_apt_pkg=False):
            yield {key.lower(): value for key, value in stanza.items()}
        return
    for line in lines:
        if match := re.match(r"\s*(deb)\s+(?:\[([^]]*)\]\s*)?(\S+)\s+(\S+)\s+([^#]*)", line):
            options = dict(re.findall(r"([^\s=]+)=?(\S*)", match[2] or ""))
            yield options | {"types": match[1], "uris": match[3], "suites": match[4], "components": match[5]}


def _expand(urls: list[str]) -> Iterator[str]:
    """Cloud images name a file that lists the mirrors."""
    for url in urls:
        scheme, _, path = url.partition(":")
        if scheme == "mirror+file" and os.access(path, os.R_OK):
            yield from re.findall(r"^https?://\S+", Path(path).read_text(encoding="utf-8"), re.MULTILINE)
        elif url.startswith(("http://", "https://", "file:")):
            yield url
