"""The lock that a build runs in: the profile's system, with tools that stay out of the image."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envbuild.base.errors import UnsatisfiableError
from envbuild.base.packages import is_torch_or_cuda
from envbuild.compat.requirements import Requirements
from envbuild.model.lock import Deb, Lock, Upgrade
from envbuild.model.profile import Profile
from envbuild.model.session import Session
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.sources.contents import wheel_metadata
from envbuild.resolve.sources.metadata import Metadata
from envbuild.resolve.sources.needs import Needs
from envbuild.resolve.system import lock_system

LockTools = Callable[[Sequence[str]], Sequence[Wheel]]
"""Locks build requirements to wheels, or raises UnsatisfiableError. They already carry the profile's pins."""


def pins_of(profile: Profile) -> dict[str, SpecifierSet]:
    spans = Requirements.of([*profile.packages, *profile.constraints], profile.target).spans
    return {name: span for name, span in spans.items() if span}


@dataclass(frozen=True)
class Toolset:
    session: Session
    fetcher: Fetcher
    bare: Lock
    lock_tools: LockTools

    def lock(self, needs: Needs, locked: Mapping[str, Wheel]) -> Lock:
        """`locked` is the set that the result must work with. Its torch is the one that the build gets."""
        spans = Requirements.of(needs.requires, self.session.profile.target).spans
        lines, names = list(needs.requires), set(spans)
        taken: dict[str, Wheel] = {}
        if "torch" in names and "torch" in locked:
            taken = self._with_dependencies("torch", locked)
            lines = _without(lines, "torch")
        if "oldest-supported-numpy" in names and "numpy" in locked:
            lines = [*_without(lines, "oldest-supported-numpy"), "numpy"]
            names.add("numpy")

        pins = pins_of(self.session.profile)
        wishes = [f"{name}{pins[name]}" for name in sorted((names - taken.keys()) & pins.keys())]
        if "numpy" in names and "numpy" in locked:
            wishes.append(f"numpy=={locked['numpy'].version}")
        tools = {wheel.name: wheel for wheel in self._granting(wishes, lines)}
        if "torch" in tools and "torch" in locked:  # Perhaps through another tool.
            tools = {name: wheel for name, wheel in tools.items() if not is_torch_or_cuda(name)}
            taken = self._with_dependencies("torch", locked)
        wheels = tuple(sorted((taken | tools).values()))
        base, extras = self._debs(needs.apt)
        return replace(self.bare, wheels=wheels, base=base, extras=extras)

    def _granting(self, wishes: list[str], lines: list[str]) -> Sequence[Wheel]:
        """A wish gives way where the package cannot be built with it."""
        with suppress(UnsatisfiableError):
            return self._wheels([*lines, *wishes])
        for wish in wishes:
            with suppress(UnsatisfiableError):
                self._wheels([*lines, wish])
                lines = [*lines, wish]
        return self._wheels(lines)

    def _wheels(self, lines: list[str]) -> Sequence[Wheel]:
        question = ("tools", self.session.profile.python, *sorted(lines))
        return self.fetcher.once(question, lambda: self.lock_tools(lines)) if lines else ()

    def _with_dependencies(self, name: str, locked: Mapping[str, Wheel]) -> dict[str, Wheel]:
        """The very files of the lock, so that the image has its layers ready afterwards."""
        found = {other: wheel for other, wheel in locked.items() if other.startswith(("nvidia-", "cuda-"))}
        batch = [locked[name]]
        while batch:
            found |= {wheel.name: wheel for wheel in batch}
            lines: list[str] = []
            for wheel, path in zip(batch, self.fetcher.fetch_all(batch, self.session.progress), strict=True):
                lines += Metadata.parse(wheel_metadata(path, wheel.file)).requires_dist
            wanted = Requirements.of(lines, self.session.profile.target).spans
            batch = [locked[other] for other in wanted if other in locked and other not in found]
        return found

    def _debs(self, apt: tuple[str, ...]) -> tuple[tuple[Deb, ...], tuple[Deb, ...]]:
        profile, bare = self.session.profile, self.bare
        missing = sorted(set(apt) - {deb.name for deb in bare.debs})
        if profile.base or not missing:
            return bare.base, bare.extras
        wider = replace(profile, apt=(*profile.apt, *missing))
        return self.fetcher.once(
            ("apt", bare.debs, *missing),
            lambda: lock_system(wider, bare, Upgrade(), self.fetcher, self.session.progress, bare.repairs),
        )


def _without(lines: list[str], name: str) -> list[str]:
    return [line for line in lines if canonicalize_name(Requirement(line).name) != name]
