"""What the rules' search asks of a resolver, and what it gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from packaging.specifiers import SpecifierSet

from envbuild.compat.judging import Match
from envbuild.compat.requirements import Requirements
from envbuild.compat.sources import TorchSource
from envbuild.compat.stack import Stack

Limits = Mapping[str, SpecifierSet]


class Resolved(Protocol):
    @property
    def version(self) -> str: ...


ResolvedT = TypeVar("ResolvedT", bound=Resolved, covariant=True)


class Resolve(Protocol[ResolvedT]):
    """Resolves the profile's requirements, or others `instead`, with `extra`. Raises UnsatisfiableError."""

    def __call__(
        self,
        constraints: Sequence[str],
        extra: Sequence[str],
        torch_index: str | None,
        /,
        *,
        instead: Requirements = ...,
    ) -> Mapping[str, ResolvedT]: ...


@dataclass(frozen=True)
class Query:
    """What is asked of the resolver beyond the profile, and the conflicts that led to asking it."""

    source: TorchSource
    limits: Limits = field(default_factory=dict)
    extra: tuple[str, ...] = ()
    added: tuple[Match, ...] = ()
    moved: tuple[tuple[str, Match], ...] = ()


@dataclass(frozen=True)
class Found(Generic[ResolvedT]):
    packages: Mapping[str, ResolvedT]
    stack: Stack
    query: Query
