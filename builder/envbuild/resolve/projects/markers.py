"""Environment markers, as an image answers them."""

import re
from dataclasses import dataclass, replace

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.utils import canonicalize_name

from envbuild.base.errors import UsageError
from envbuild.resolve.projects.declared import Dependency


@dataclass(frozen=True)
class Platform:
    python: str
    arch: str

    def may_need(self, dependency: Dependency) -> bool:
        return any(self._answers(dependency))

    def simplified(self, dependency: Dependency) -> Dependency:
        """Without a marker that always holds here."""
        return replace(dependency, marker="") if all(self._answers(dependency)) else dependency

    def _answers(self, dependency: Dependency) -> list[bool]:
        """For the first and the last patch release, since the lock chooses among those."""
        if not dependency.marker:
            return [True]
        try:
            marker = Marker(dependency.marker)
            return [marker.evaluate(self._environment(f"{self.python}.{patch}")) for patch in (0, 99)]
        except (ValueError, UndefinedComparison, UndefinedEnvironmentName):
            cause = f"{dependency.where}: the marker of {dependency.name} cannot be evaluated."
            raise UsageError(cause, """Write it as in sys_platform == "linux".""") from None

    def _environment(self, full_version: str) -> dict[str, str]:
        return {
            "implementation_name": "cpython",
            "implementation_version": full_version,
            "os_name": "posix",
            "platform_machine": self.arch,
            "platform_python_implementation": "CPython",
            "platform_release": "0",
            "platform_system": "Linux",
            "platform_version": "",
            "python_full_version": full_version,
            "python_version": self.python,
            "sys_platform": "linux",
        }

    def __str__(self) -> str:
        return f"Linux on {self.arch} with Python {self.python}"


def opposite(marker: str) -> str:
    from poetry.core.version.markers import parse_marker

    inverted = parse_marker(marker).invert()
    return 'sys_platform == "none"' if inverted.is_empty() else str(inverted)


def split_extras(dependency: Dependency) -> tuple[list[str], Dependency]:
    """The extras that a line of a package's metadata belongs to, and the line without them."""
    extras = re.findall(r'\bextra == "([^"]+)"', dependency.marker)
    if not extras:
        return [], dependency
    from poetry.core.version.markers import parse_marker

    rest = str(parse_marker(dependency.marker).without_extras())
    return [canonicalize_name(extra) for extra in extras], replace(dependency, marker=rest)
