"""What the import proof reports. It is made by the suite, in `payload/smoke/imports`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.base.errors import EnvbuildError


@dataclass(frozen=True)
class Failure:
    subject: str
    """The package that was being proven, or the statement of a target that stands alone."""
    target: str
    """`module` or `module:name`."""
    statement: str
    message: str
    log: str
    lacks: str | None
    """The package that does not have what was asked of it."""
    callers: Sequence[str]
    """The packages whose code was running, the innermost first."""
    named: Sequence[str]
    """The packages that the message names."""
    dependencies: Sequence[str]
    """Of the innermost caller, with its optional ones."""
    absent_module: str | None
    system_files: Sequence[str]
    """Libraries and programs that were sought in vain, the likeliest cause first."""
    machine_lacks: str | None
    deliberate: bool

    @classmethod
    def of_binary(cls, package: str, message: str, library: str | None) -> "Failure":
        """One that the audit found. With no `library` of the system's, it is for another torch."""
        lacks, files = (None, [library]) if library else ("torch", [])
        return cls(package, "", "", message, "", lacks, [package], [], [], None, files, None, False)

    @property
    def is_of_binary(self) -> bool:
        return not self.target

    @property
    def cause(self) -> str:
        return self.message if self.is_of_binary else f"`{self.statement}` fails with {self.message}"

    @property
    def pair(self) -> list[str]:
        """The two packages between which it went wrong, as far as they are known."""
        involved = filter(None, (self.lacks, *self.callers[:1], *self.named, *self.callers[1:]))
        return list(dict.fromkeys(involved))[:2]


@dataclass(frozen=True)
class Proof:
    failures: Sequence[Failure]
    """The first of each subject."""
    undeclared: Sequence[str] = ()
    """Modules that the user's code imports, and that no locked package has."""

    @classmethod
    def parse(cls, output: bytes, log: str) -> "Proof":
        try:
            data = json.loads(output)
            return cls([Failure(**each) for each in data["failures"]], sorted(set(data["undeclared"])))
        except (ValueError, KeyError, TypeError):
            raise EnvbuildError(f"The import proof ended with no report:\n{log[-3000:]}") from None

    @property
    def failing(self) -> set[str]:
        return {failure.subject for failure in self.failures}
