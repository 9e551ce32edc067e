"""A command to run, and where its output goes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

Sink = Callable[[bytes], None]


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = True


@dataclass(frozen=True)
class Node:
    """A cluster's machine."""

    name: str
    gpus: int = 0
    unavailable: str = ""
    """Why it takes no job now."""


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    network: bool = False
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    stdout: Sink | None = None
    stderr: Sink | None = None
    """A job with neither sink is joined to this process's input, output and terminal."""
    node: Node | None = None
    """On a cluster, the job runs there, with all the GPUs that are the profile's."""
    placed: Callable[[str], None] | None = None
    """Is told the name of the node that a cluster chose."""

    @property
    def attached(self) -> bool:
        return self.stdout is None and self.stderr is None
