"""Which Debian package has a program, header or library that a build lacks."""

import re

from envbuild.compat.tables import table
from envbuild.model.session import Session
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.apt import open_apt


def missing_tools(output: str) -> list[str]:
    """What the output of a failed build says is not there, in the order that it says so."""
    matches = (match for pattern in table("builds")["missing"] for match in re.finditer(pattern, output))
    return list(dict.fromkeys(match[1] for match in sorted(matches, key=re.Match.start)))


def known_packages(output: str) -> list[str]:
    known = table("builds")["debian"]
    return [package for tool in missing_tools(output) for package in known.get(tool, "").split()]


def searched_packages(session: Session, fetcher: Fetcher, tool: str) -> list[str]:
    """At most one, from the list of all of Debian's files, which is slow to fetch."""
    apt = open_apt(session.profile, fetcher, session.progress)
    package = apt.package_with(_places(tool), tool.removeprefix("-l"))
    return [package] if package else []


def _places(tool: str) -> str:
    name, multiarch = re.escape(tool.removeprefix("-l")), r"(?:\w+-linux-gnu/)?"
    if tool.startswith("-l"):
        return rf"lib/{multiarch}lib{name}\.so"
    return rf"bin/{name}|include/{multiarch}{name}|(?:lib/{multiarch}|share/)pkgconfig/{name}\.pc"
