"""Which Debian package has a library or a program."""

import re
from collections.abc import Iterable
from functools import cached_property

from envbuild.model.session import Session
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.apt import Apt


class SystemFiles:
    def __init__(self, session: Session, fetcher: Fetcher) -> None:
        self._session = session
        self._fetcher = fetcher

    def first_package(self, files: Iterable[str]) -> str | None:
        """Of the first that any has. A file is `bin/NAME`, or a library's name with or without its number."""
        for file in files:
            # The name without a number is a link for compilers, and any number will do for ctypes.
            names = [re.escape(file) + r"(?:\.\d+)+"] if file.endswith(".so") else []
            for name in (*names, re.escape(file)):
                if lists := re.findall(rf"(?m)^{name}\s+(\S+)$", self._listing):
                    packages = [each.rpartition("/")[2] for line in lists for each in line.split(",")]
                    return str(min(packages, key=lambda package: (len(package), package)))
        return None

    @cached_property
    def _listing(self) -> str:
        """Lines of a file and its packages, for the files that the loader or a shell would find."""
        profile = self._session.profile
        libraries = rf"lib/(?:{profile.hardware.arch.name}-linux-gnu/)?(?=[^/\s]+\.so)"
        found = re.compile(rf"(?:usr/)?(?:{libraries}|(?=bin/))(.*\n)".encode())
        apt = Apt(self._fetcher, profile.release, profile.hardware.arch, None, self._session.progress)
        return b"".join(match[1] for match in map(found.match, apt.contents()) if match).decode(
            errors="replace"
        )
