"""Which Debian package has a program, header or library that a build lacks."""

import re

from envbuild.compat.tables import table
from envbuild.model.session import Session
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.apt import Apt


def missing_tools(output: str) -> list[str]:
    """What the output of a failed build says is not there, in the order that it says so."""
    matches = (match for pattern in table("builds")["missing"] for match in re.finditer(pattern, output))
    return list(dict.fromkeys(match[1] for match in sorted(matches, key=re.Match.start)))


def known_packages(output: str) -> list[str]:
    known = table("builds")["debian"]
    return [package for tool in missing_tools(output) for package in known.get(tool, "").split()]


def searched_packages(session: Session, fetcher: Fetcher, tool: str) -> list[str]:
    """At most one, from the list of all of Debian's files, which is slow to fetch."""

    def search() -> list[str]:
        release, arch = session.profile.release, session.profile.hardware.arch
        apt = fetcher.once((release, arch), lambda: Apt(fetcher, release, arch, None, session.progress))
        session.progress.note(f"Looking for {tool} among Debian's files")
        word = tool.removeprefix("-l").encode()
        near = (each for each in apt.contents() if word in each)
        line = re.compile(rf"(?:usr/)?(?:{_places(tool)})\s+(\S+)$".encode())
        lists = [match[1].decode() for match in map(line.match, near) if match]
        packages = [each.rpartition("/")[2] for listed in lists for each in listed.split(",")]
        return sorted(packages, key=lambda package: (len(package), package))[:1]

    return fetcher.once(("debian", tool), search)


def _places(tool: str) -> str:
    name, multiarch = re.escape(tool.removeprefix("-l")), r"(?:\w+-linux-gnu/)?"
    if tool.startswith("-l"):
        return rf"lib/{multiarch}lib{name}\.so"
    return rf"bin/{name}|include/{multiarch}{name}|(?:lib/{multiarch}|share/)pkgconfig/{name}\.pc"
