"""What became of a project under one tool. Each result is a JSON file of its own."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from envbuild.base import files

BUILT, LOCKED, FAILED, REFUSED, TIMED_OUT = "built", "locked", "failed", "refused", "timed out"


@dataclass
class Imports:
    passed: int = 0
    failed: dict[str, str] = field(default_factory=dict)
    """The error of each statement."""
    excused: dict[str, str] = field(default_factory=dict)
    """Likewise, where it only shows the lack of a GPU, a display or the network."""
    not_installed: list[str] = field(default_factory=list)
    """Modules that the source imports and no dependency provides."""


@dataclass
class Result:
    outcome: str = FAILED
    message: str = ""
    python: str = ""
    seconds: dict[str, float] = field(default_factory=dict)
    """By step, in the order in which they ran."""
    packages: dict[str, str] = field(default_factory=dict)
    repairs: list[dict[str, str | None]] = field(default_factory=list)
    imports: Imports | None = None
    log: list[str] = field(default_factory=list)
    """The last lines that each step wrote to standard error."""

    @property
    def works(self) -> bool:
        return self.outcome == BUILT and self.imports is not None and not self.imports.failed


@dataclass(frozen=True)
class Results:
    folder: Path

    def read(self, project: str, tool: str, *, locks_only: bool = False) -> Result | None:
        path = self._path(project, tool, locks_only)
        if not path.exists():
            return None
        stored = json.loads(path.read_text())
        imports = stored.pop("imports")
        return Result(**stored, imports=imports and Imports(**imports))

    def write(self, project: str, tool: str, result: Result, *, locks_only: bool = False) -> None:
        files.write(self._path(project, tool, locks_only), json.dumps(asdict(result), indent=2).encode())

    def _path(self, project: str, tool: str, locks_only: bool) -> Path:
        return self.folder / f"{project}.{tool}{'.locks' if locks_only else ''}.json"
