"""A change that the import proof called for, as a lock records it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

HELD, ADDED, SYSTEM = "held", "added", "system"


@dataclass(frozen=True)
class Repair:
    package: str
    kind: str
    """A Python package is `held` in a range or `added`. A Debian package is added to the `system`."""
    limit: str
    """The versions that the package may have, such as `<=1.26.4`. It may be empty."""
    before: str
    """Empty for a package that was not there."""
    after: str
    needed_by: str
    """The other release in the failure, as `NAME==VERSION`. The repair lapses when that leaves the lock."""
    cause: str

    SHAPES: ClassVar[dict[str, str]] = {
        "package": r"[a-z0-9][a-z0-9+.-]*",
        "kind": f"{HELD}|{ADDED}|{SYSTEM}",
        "limit": r"([<>=!]=?[0-9][\w.+!]*,?)*",
    }

    @property
    def requirement(self) -> str:
        return self.package + self.limit

    def to_json(self) -> dict[str, str | None]:
        return {"package": self.package, "from": self.before or None, "to": self.after, "cause": self.cause}


def requirements(repairs: Iterable[Repair], kind: str) -> list[str]:
    return sorted(repair.requirement for repair in repairs if repair.kind == kind)
