"""Resolving with sdists and the profile's direct sources as candidates, from their metadata alone."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuild.base.errors import UnsatisfiableError
from envbuild.net.packages.fetcher import Fetcher
from envbuild.net.packages.releases import Release, releases
from envbuild.resolve import ages
from envbuild.resolve.installed import holds, parsed
from envbuild.resolve.other_pythons import advising
from envbuild.resolve.python import Resolver
from envbuild.resolve.resolution import Chosen, NoSolutionError, UnreadSdistError
from envbuild.resolve.sources import Source, Sources
from envbuild.resolve.stand_ins import StandIns
from envbuild.resolve.uv_output import Need

MAX_SDISTS = 100


@dataclass(frozen=True)
class _Question:
    requirements: Sequence[str]
    constraints: Sequence[str]
    torch_index: str | None
    tried: set[str] = field(default_factory=set)
    """The ways round an sdist that were tried."""


class Candidates:
    def __init__(
        self, fetcher: Fetcher, resolver: Resolver, sources: Sources, direct: Mapping[str, Source]
    ) -> None:
        self.direct = direct
        self._fetcher = fetcher
        self._resolver = resolver
        self._sources = sources
        self._stand_ins = StandIns(fetcher, resolver.python)
        self._read: set[tuple[str, str]] = set()

    def resolve(self, requirements: Sequence[str], constraints: Sequence[str], index: str | None) -> Chosen:
        question = _Question(requirements, [*self._to_direct, *constraints], index)
        chosen = self._settle(question)
        asked: list[dict[str, list[str]]] = []
        while not _meets(chosen, demands := self._demands(chosen)):
            lines = [line for each in demands.values() for line in each]
            if demands in asked:
                cause = f"No set has what {' and '.join(demands)} must be built with: {', '.join(lines)}."
                raise UnsatisfiableError(cause, f"Pin {next(iter(demands))} to one version.")
            asked.append(demands)
            # What one release demands goes when that release does, unless it ruled out the release itself.
            ruled_out = [line for each in asked for name in each for line in each[name] if _is_on(name, line)]
            limited = replace(question, constraints=[*question.constraints, *ruled_out, *lines])
            try:
                chosen = self._settle(limited)
            except NoSolutionError as error:
                raise _unmet(chosen, demands, error) from None
        for name, lines in demands.items():
            more = [Need(each.name, str(each.specifier)) for each in parsed(lines) if each.name != name]
            chosen[name] = replace(chosen[name], needs=[*chosen[name].needs, *more])
        return chosen

    def source_of(self, name: str, chosen: Chosen) -> Source | None:
        """None for a package that comes as a wheel."""
        if name in self.direct:
            return self.direct[name]
        release = None if chosen[name].wheels else self._release(name, chosen[name].version)
        return Source.of_release(self._fetcher, name, release) if release else None

    @cached_property
    def _to_direct(self) -> list[str]:
        return [self._stand_ins.direct(each, self._sources.metadata(each)) for each in self.direct.values()]

    def _settle(self, question: _Question) -> Chosen:
        """Runs uv until it has the metadata of every sdist that it takes."""
        while True:
            unread = None
            try:
                chosen = self._resolver.resolve(
                    question.requirements, question.constraints, question.torch_index, self._stand_ins.folder
                )
                sdists = {n: c.version for n, c in chosen.items() if not c.wheels and n not in self.direct}
            except UnreadSdistError as error:
                unread, sdists = error, {error.name: error.version}
            for name, version in sdists.items():
                tried = unread.trail.tried.get(name, set()) if unread else set()
                way = self._way_round(name, Version(version), tried, question)
                if way and way not in question.tried:
                    question.tried.add(way)
                    with suppress(UnsatisfiableError):
                        return self._settle(replace(question, constraints=[*question.constraints, way]))
            changed = [self._introduce(name, version) for name, version in sdists.items()]
            if unread and not any(changed):
                raise unread
            if not any(changed):
                return chosen

    def _way_round(self, name: str, version: Version, tried: set[str], question: _Question) -> str | None:
        """A constraint that keeps out an sdist which should be the last resort."""
        python = self._resolver.python
        if self._resolver.keeps(name, version):
            return None
        found = releases(self._fetcher, name, python)
        asked = [
            each for each in parsed([*question.requirements, *question.constraints]) if each.name == name
        ]
        allowed = [each for each in found if all(holds(need, str(each.version)) for need in asked)]
        passed = [release.version for release in ages.passed_over(found, python)]
        if version in passed and any(release.wheels_for(python) for release in allowed):
            return name + ",".join(f"!={each}" for each in passed)
        # On its way back through a package's history, uv soon comes to sdists that no longer build.
        days = [each.uploaded for each in allowed if str(each.version) in tried and each.uploaded]
        floor = ages.first_recent(allowed, max(days)) if days else None
        return f"{name}>={floor.version}" if floor and version < floor.version else None

    def _introduce(self, name: str, version: str) -> bool:
        """Whether uv now sees this release otherwise than it did."""
        if (name, version) in self._read:
            return False
        release = self._release(name, version)
        source = Source.of_release(self._fetcher, name, release) if release else None
        # A stand-in from an earlier lock must not bring back what the index has withdrawn since.
        is_withdrawn = not (release and source) or all(file.yanked for file in release.files)
        if is_withdrawn and self._stand_ins.drop(name, version):
            return True
        if source is None:
            raise UnsatisfiableError(f"{name} {version} has no wheel for the image.", "Use another version.")
        if self._stand_ins.has(source, version):
            return False
        if len(self._read) >= MAX_SDISTS:
            cause = f"No working set was found in the metadata of {MAX_SDISTS} sdists."
            raise UnsatisfiableError(cause, f"Pin {name} to a version that suits the other pins.")
        self._read.add((name, version))
        with advising(self._fetcher, self._resolver.python, name, version):
            self._stand_ins.add(source, replace(self._sources.metadata(source), version=version))
        return True

    def _release(self, name: str, version: str) -> Release | None:
        found = (*releases(self._fetcher, name), *releases(self._fetcher, name, yanked=True))
        return next((release for release in found if release.version == Version(version)), None)

    def _demands(self, chosen: Chosen) -> dict[str, list[str]]:
        """What the chosen sources need of the set beyond their metadata."""
        names = [name for name in chosen if name not in self.direct and not chosen[name].wheels]
        demands = {name: self._sources.constraints(name, chosen[name].version) for name in names}
        return {name: lines for name, lines in demands.items() if lines}


def _unmet(
    chosen: Chosen, demands: Mapping[str, Sequence[str]], error: NoSolutionError
) -> UnsatisfiableError:
    needs = [f"{name} {chosen[name].version} needs {', '.join(lines)}" for name, lines in demands.items()]
    cause = f"For a prebuilt wheel, {' and '.join(needs)}. The other packages rule that out.\n{error.cause}"
    return UnsatisfiableError(cause, f"Leave the version of {' and '.join(demands)} open, or take it out.")


def _is_on(name: str, line: str) -> bool:
    return canonicalize_name(Requirement(line).name) == name


def _meets(chosen: Chosen, demands: Mapping[str, Sequence[str]]) -> bool:
    needs = [need for lines in demands.values() for need in parsed(lines)]
    return all(holds(need, chosen[need.name].version) for need in needs if need.name in chosen)
