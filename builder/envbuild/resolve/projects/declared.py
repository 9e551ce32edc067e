"""What a project's files say, in one form for every kind of file."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

MAX_BYTES = 4 << 20
MAX_LOCK_BYTES = 32 << 20
AGAIN = "delete the profile and run init again with"


@dataclass(frozen=True)
class Dependency:
    name: str
    """Normalised. It is empty for a folder or an archive that has not been read yet."""
    versions: str = ""
    extras: frozenset[str] = frozenset()
    marker: str = ""
    url: str = ""
    path: Path | None = None
    index: str = ""
    """The address of the index that this package alone is bound to."""
    build: str = ""
    """A label such as cu128 that the file gives outside the version."""
    via: frozenset[str] = field(default=frozenset(), compare=False)
    """What asked for it, as a compiled file says."""
    where: str = field(default="", compare=False)
    """The file, and the line if that is known."""

    @property
    def has_address(self) -> bool:
        return bool(self.url or self.path)

    @property
    def pin(self) -> str:
        """The one version that is allowed, if only one is."""
        for clause in SpecifierSet(self.versions):
            if clause.operator == "==" and not clause.version.endswith(".*"):
                return clause.version
        return ""

    def only_where(self, marker: str) -> "Dependency":
        if marker and self.marker:
            marker = f"({self.marker}) and ({marker})"
        return replace(self, marker=marker or self.marker)

    def taken_from(self, source: "Dependency") -> "Dependency":
        """The same package, from the address or the index that `source` has."""
        versions = "" if source.has_address else self.versions
        return replace(self, versions=versions, url=source.url, path=source.path, index=source.index)

    def __str__(self) -> str:
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        place = f" @ {self.url or self.path}" if self.has_address else self.versions
        marker = f" ; {self.marker}" if self.marker else ""
        return f"{self.name}{extras}{place}{marker}"


@dataclass(frozen=True)
class LeftOut:
    what: str
    why: str
    fix: str
    """The way to add it."""

    def __str__(self) -> str:
        return f"{self.what}. {self.why} {self.fix}"


@dataclass
class Remarks:
    """What the user is told."""

    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def leave_out(self, what: str, why: str, fix: str) -> None:
        self.left_out.append(LeftOut(what, why, fix))

    def extend(self, other: "Remarks") -> None:
        self.left_out += other.left_out
        self.notes += other.notes


@dataclass
class Declared:
    """One file, with those that it includes."""

    path: Path
    name: str = ""
    included: list[Path] = field(default_factory=list)
    dependencies: list[Dependency] = field(default_factory=list)
    extras: dict[str, list[Dependency]] = field(default_factory=dict)
    groups: dict[str, list[Dependency]] = field(default_factory=dict)
    constraints: list[Dependency] = field(default_factory=list)
    pins: list[Dependency] = field(default_factory=list)
    """The versions that a resolver chose, for direct and indirect dependencies alike."""
    overridden: set[str] = field(default_factory=set)
    """Packages whose pins may go against what other packages require."""
    is_lock: bool = False
    """A lock or a freeze. Its `dependencies` count only where no other file names the direct ones."""
    must_run: bool = False
    """Only the project's own build code knows its dependencies."""
    indexes: list[str] = field(default_factory=list)
    """Addresses of indexes and pages of links that serve every package."""
    requires_python: str = ""
    made_with_python: str = ""
    """A specifier for the Python that the project's authors used. Another may do."""
    remarks: Remarks = field(default_factory=Remarks)

    @property
    def lists(self) -> list[list[Dependency]]:
        return [self.dependencies, *self.extras.values(), *self.groups.values()]


@dataclass
class Project:
    """Every file that was read, with the chosen extras and groups."""

    files: list[Path] = field(default_factory=list)
    included: list[Path] = field(default_factory=list)
    dependencies: list[Dependency] = field(default_factory=list)
    constraints: list[Dependency] = field(default_factory=list)
    pins: list[Dependency] = field(default_factory=list)
    overridden: set[str] = field(default_factory=set)
    unchosen: set[str] = field(default_factory=set)
    """The packages of the other extras and groups."""
    indexes: list[str] = field(default_factory=list)
    requires_python: list[str] = field(default_factory=list)
    made_with_python: list[str] = field(default_factory=list)
    code: list[Path] = field(default_factory=list)
    remarks: Remarks = field(default_factory=Remarks)
