"""Keeps a resolution from dodging a conflict by going years back, or to a pre-release.

uv takes any set that fits, however far back. So each set is looked over; for each objection to it, uv runs
again with one more constraint.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from envbuild.base.errors import UnsatisfiableError
from envbuild.base.packages import requirement_name
from envbuild.compat.requirements import Requirements
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.candidates import Candidates
from envbuild.resolve.objections import Review
from envbuild.resolve.python import Resolver
from envbuild.resolve.resolution import Chosen, NoSolutionError


@dataclass
class Newest:
    """The `Resolve` of `compat.solve`, for these requirements."""

    fetcher: Fetcher
    resolver: Resolver
    candidates: Candidates
    wanted: Requirements
    also: Sequence[str] = ()
    _helped: dict[tuple[str, ...], list[str]] = field(default_factory=dict)

    def __call__(
        self,
        constraints: Sequence[str],
        extra: Sequence[str],
        torch_index: str | None,
        /,
        *,
        instead: Requirements | None = None,
    ) -> Chosen:
        wanted = instead or self.wanted
        requirements = [*wanted.lines, *extra, *self.also]
        given = [*wanted.constraints, *wanted.limits, *constraints]
        ruled = Requirements.of(constraints, wanted.target).spans
        key = (*wanted.lines, *wanted.constraints)
        hopeless: set[str] = set()

        def settle(added: list[str]) -> Chosen:
            chosen = self.candidates.resolve(requirements, [*given, *added], torch_index)
            for objection in Review(self.fetcher, self.resolver, chosen, wanted, ruled).objections():
                if objection.constraint not in hopeless and objection.constraint not in added:
                    with suppress(UnsatisfiableError):
                        return settle([*added, objection.constraint])
                    hopeless.add(objection.constraint)
                if objection.refusal:
                    raise objection.refusal
            self._helped[key] = added
            return chosen

        # The rules' search asks much the same again and again.
        if helped := self._helped.get(key):
            try:
                return settle(helped)
            except NoSolutionError as error:
                if not any(requirement_name(line) in error.cause for line in helped):
                    raise
            except UnsatisfiableError:
                pass
            hopeless.clear()
        return settle([])
