"""The outcome of one run of uv."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from packaging.version import Version

from envbuild.base.errors import EnvbuildError, UnsatisfiableError
from envbuild.resolve.uv_output import Need, Trail

STAND_IN = "0standin"
"""Starts the build tag of a wheel that holds only metadata."""


@dataclass(frozen=True)
class Choice:
    """A package that uv chose, with its entries for the wheels that fit."""

    version: str
    wheels: Sequence[Mapping[str, Any]]
    needs: Sequence[Need] = ()
    rejected: Sequence[str] = ()
    """The other versions that uv tried."""


Chosen = dict[str, Choice]


class NoSolutionError(UnsatisfiableError):
    trail = Trail()


class UnreadSdistError(EnvbuildError):
    """uv came to an sdist whose requirements only its own code can tell."""

    name = version = ""
    trail = Trail()


def needs_on(name: str, chosen: Mapping[str, Choice]) -> list[tuple[str, Need]]:
    """What the chosen releases require of this package, each with the name of the one that does."""
    return [(owner, need) for owner in sorted(chosen) for need in chosen[owner].needs if need.name == name]


def is_stand_in(file: str) -> bool:
    return f"-{STAND_IN}" in file


def public(version: str | Version) -> Version:
    """Without a label such as `+cpu`."""
    return Version(str(version).partition("+")[0])
