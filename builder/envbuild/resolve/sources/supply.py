"""What a resolution asks about sources."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envbuild.base.errors import UsageError
from envbuild.compat.requirements import Requirements
from envbuild.model.lock import Lock
from envbuild.model.origin import FETCHED, Origin
from envbuild.model.profile.addresses import line_for
from envbuild.model.session import Session
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.sources import fetched, torch_builds
from envbuild.resolve.sources.contents import wheel_metadata
from envbuild.resolve.sources.describing import describe
from envbuild.resolve.sources.direct import addresses, direct_source
from envbuild.resolve.sources.metadata import Metadata
from envbuild.resolve.sources.needs import recipe_for
from envbuild.resolve.sources.source import Source
from envbuild.resolve.sources.toolset import LockTools, Toolset
from envbuild.resolve.sources.upstream import Upstream
from envbuild.resolve.sources.wheel_making import Build, Made


class Sources:
    """For one resolution. Its answers are cached, so that the next one needs no work and no network."""

    def __init__(
        self,
        session: Session,
        fetcher: Fetcher,
        bare: Lock,
        previous: Lock | None,
        moving: Collection[str],
        lock_tools: LockTools,
    ) -> None:
        """`bare` has the system. What `previous` has stays, unless it is `moving`."""
        self._session = session
        self._profile = session.profile
        self._fetcher = fetcher
        self._toolset = Toolset(session, fetcher, bare, lock_tools)
        self._addresses = addresses(session.profile)
        self._kept = {made.wheel.name: made for made in _made_in(previous) if made.wheel.name not in moving}
        changed = previous.changed_inputs(session.profile) if previous else []
        self._same_system = {"base", "python", "arch"}.isdisjoint(changed)
        self._origins: dict[Wheel, Origin] = {}

    def direct(self) -> dict[str, Source]:
        """What the profile gives by address, by name. `Profile.packages` adds their extras and markers."""
        kept = {name: made.origin for name, made in self._kept.items()}
        return {
            name: direct_source(self._session, self._fetcher, name, address, kept.get(name))
            for name, address in self._addresses.items()
        }

    def metadata(self, source: Source) -> Metadata:
        """Raises BuildError if only the backend can tell, and that fails."""
        if kept := self._kept_file(source):
            found = Metadata.parse(wheel_metadata(kept, source.label))
        else:
            found = describe(source, self._toolset)
        if found.name != source.name:
            address = self._addresses.get(source.name)
            fix = f'Write "{line_for(found.name, address.text)}".' if address else "Use another version."
            raise UsageError(f"{source.label} holds the package {found.name}, not {source.name}.", fix)
        lines = [self._without_address(line, source) for line in found.requires_dist]
        lines.append(torch_builds.torch_named_by(source.wheel_file))
        return replace(found, requires_dist=tuple(filter(None, lines)))

    def constraints(self, name: str, version: str) -> list[str]:
        """What this release needs of the set beyond its metadata, such as a torch that it has a wheel for.

        They hold only while the release is chosen, and may rule out the release itself in favour of another.
        Where no other will do, UnsatisfiableError says why.
        """
        published = self._upstream(name)
        return published.constraints(version) if published else []

    def wheel(self, source: Source, wheels: Sequence[Wheel]) -> Wheel:
        """The source's wheel, in the cache, to go with these locked `wheels`."""
        locked = {wheel.name: wheel for wheel in wheels}
        kept = self._kept[source.name] if self._kept_file(source) else None
        origin = Origin(source.name, source.kind, source.pin, source.address, FETCHED)
        if source.wheel_file:
            torch_builds.require_same_torch(source.wheel_file, locked.get("torch"), self._profile)
            made = Made(fetched.as_wheel(source.name, source.wheel_file, source.fetch(), source.pin), origin)
        elif published := self._upstream(source.name):
            asset = published.asset(self.metadata(source).version, locked.get("torch"))
            made = self._prebuilt(replace(origin, asset=asset))
        else:
            made = Build(self._toolset, source, locked).result(kept)
        self._origins[made.wheel] = replace(made.origin, address=source.address)
        return made.wheel

    def origins(self, wheels: Iterable[Wheel]) -> tuple[Origin, ...]:
        """The records of those that `wheel` gave."""
        return tuple(self._origins[wheel] for wheel in wheels if wheel in self._origins)

    def recorded_in(self, lock: Lock) -> Lock:
        """The lock, which has its wheels, with `origins` and `built` filled in."""
        torch = next((wheel for wheel in lock.wheels if wheel.name == "torch"), None)
        for wheel in lock.own_wheels:
            torch_builds.require_same_torch(wheel.file, torch, self._profile)
        origins = self.origins(lock.wheels)
        return replace(lock, origins=origins, built=tuple(origin.name for origin in origins))

    def _upstream(self, name: str) -> Upstream | None:
        recipe = recipe_for(self._profile, name)
        is_published = recipe.github and recipe.prebuilt and name not in self._addresses
        return Upstream(name, recipe, self._profile) if is_published else None

    def _prebuilt(self, origin: Origin) -> Made:
        kept = self._kept.get(origin.name)
        if kept and kept.origin.asset == origin.asset:
            return Made(kept.wheel, origin)
        return Made(fetched.prebuilt(self._session, self._fetcher, origin.name, origin.asset), origin)

    def _kept_file(self, source: Source) -> Path | None:
        """The previous lock's wheel of this very source. With it, the source itself is not needed."""
        kept = self._kept.get(source.name)
        if not (kept and self._same_system):
            return None
        is_same = (kept.origin.pin, kept.origin.address) == (source.pin, source.address)
        path = self._session.cache.file(kept.wheel.sha256)
        return path if is_same and path.exists() else None

    def _without_address(self, line: str, source: Source) -> str:
        """A package may depend on an address only if the profile says where that dependency comes from."""
        requirement = Requirement(line)
        if not requirement.url:
            return line
        address, requirement.url = requirement.url, None
        listed = Requirements.of(self._profile.packages, self._profile.target).spans
        name = canonicalize_name(requirement.name)
        if name in listed:
            return str(requirement)
        if self._is_needed(requirement, source.name):
            fix = f'Add "{line_for(name, address)}" to packages, or "{name}" to take it from an index.'
            raise UsageError(f"{source.name} depends on {name} by address, which a lock cannot hold.", fix)
        return ""

    def _is_needed(self, requirement: Requirement, by: str) -> bool:
        given = (Requirement(line) for line in self._profile.packages)
        extras = {canonicalize_name(extra) for each in given if each.name == by for extra in each.extras}
        # A marker is judged with no extra, for which `extra == ""` holds.
        lines = [str(requirement).replace(f'extra == "{extra}"', 'extra == ""') for extra in ("", *extras)]
        return bool(Requirements.of(lines, self._profile.target).spans)


def _made_in(lock: Lock | None) -> Iterator[Made]:
    wheels = {wheel.name: wheel for wheel in lock.wheels} if lock else {}
    for origin in lock.origins if lock else ():
        if origin.name in wheels:
            yield Made(wheels[origin.name], origin)
