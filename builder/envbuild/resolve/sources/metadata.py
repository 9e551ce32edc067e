"""A package's name, version and requirements, and where a source states them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from email.parser import HeaderParser

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuild.resolve.sources.contents import Contents

_LOOKS_AT_THE_MACHINE = re.compile(
    r"sys\.(hex)?version|sys\.platform|\bplatform\.\w+\(|os\.name|\bversion_info|ImportError|get_distribution"
)


@dataclass(frozen=True)
class Metadata:
    name: str
    version: str
    requires_python: str = ""
    requires_dist: tuple[str, ...] = ()
    """Those of an extra have the marker `extra == "NAME"`."""
    provides_extra: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Metadata":
        """Reads a METADATA or PKG-INFO file. A bad version or requirement is a ValueError."""
        headers = HeaderParser().parsestr(text)
        return cls(
            canonicalize_name(headers.get("Name", "").strip()),
            str(Version(headers.get("Version", ""))),
            headers.get("Requires-Python", "").strip(),
            tuple(str(Requirement(line.strip())) for line in headers.get_all("Requires-Dist", [])),
            tuple(canonicalize_name(extra.strip()) for extra in headers.get_all("Provides-Extra", [])),
        )

    def dumps(self) -> str:
        """As a wheel's METADATA file."""
        lines = ["Metadata-Version: 2.3", f"Name: {self.name}", f"Version: {self.version}"]
        if self.requires_python:
            lines.append(f"Requires-Python: {self.requires_python}")
        lines += [f"Provides-Extra: {extra}" for extra in self.provides_extra]
        lines += [f"Requires-Dist: {line}" for line in self.requires_dist]
        return "\n".join(lines) + "\n"


def reliable(contents: Contents) -> Metadata | None:
    """What the source states, if a build here would find the same."""
    if stated := _of_pyproject(contents):
        return stated
    headers = HeaderParser().parsestr(contents.texts.get("PKG-INFO", ""))
    dynamic = {field.lower() for field in headers.get_all("Dynamic", [])}
    is_fixed = headers.get("Metadata-Version", "") >= "2.2" and "requires-dist" not in dynamic
    if is_fixed or not _LOOKS_AT_THE_MACHINE.search(contents.setup_py):
        return recorded(contents)
    return None


def recorded(contents: Contents) -> Metadata | None:
    """What the backend found on the machine that made the sdist."""
    text = contents.texts.get("PKG-INFO", "")
    try:
        found = Metadata.parse(text)
        if found.requires_dist or HeaderParser().parsestr(text).get("Metadata-Version", "") >= "2.2":
            return found
        for path in contents.texts:
            folder = path.removesuffix("/PKG-INFO")
            if canonicalize_name(folder.rpartition("/")[2]) == f"{found.name}-egg-info":
                return _with_requires_txt(found, contents.texts.get(f"{folder}/requires.txt", ""))
    except ValueError:
        pass
    return None


def _with_requires_txt(found: Metadata, text: str) -> Metadata:
    """Its sections are headed `[EXTRA:MARKER]`, with either part left out."""
    lines: list[str] = []
    extras = dict.fromkeys(found.provides_extra)
    extra = marker = ""
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, marker = line[1:-1].partition(":")
            extras[canonicalize_name(extra)] = None
        else:
            lines += _marked([line], extra, marker)
    return replace(found, requires_dist=tuple(lines), provides_extra=tuple(filter(None, extras)))


def _of_pyproject(contents: Contents) -> Metadata | None:
    project = contents.pyproject.get("project")
    needed = {"version", "requires-python", "dependencies", "optional-dependencies"}
    if not isinstance(project, dict) or "poetry" in contents.pyproject.get("tool", {}):
        return None
    try:
        # setuptools once took them from setup.py although they were not listed as dynamic.
        if needed & set(project.get("dynamic", ())) or (contents.setup_py and "dependencies" not in project):
            return None
        optional = project.get("optional-dependencies", {})
        lines = list(_marked(project.get("dependencies", ())))
        for extra, more in optional.items():
            lines += _marked(more, extra)
        return Metadata(
            canonicalize_name(project["name"]),
            str(Version(project["version"])),
            str(project.get("requires-python", "")),
            tuple(lines),
            tuple(map(canonicalize_name, optional)),
        )
    except (KeyError, TypeError, ValueError, AttributeError):
        return None  # The backend says best what is wrong with it.


def _marked(lines: Iterable[str], extra: str = "", marker: str = "") -> Iterator[str]:
    for line in lines:
        requirement = Requirement(line)
        conditions = [f"({part})" for part in (requirement.marker, marker) if part]
        if extra:
            conditions.append(f'extra == "{canonicalize_name(extra)}"')
        if conditions:
            requirement.marker = Marker(" and ".join(conditions))
        yield str(requirement)
