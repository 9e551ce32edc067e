"""What speaks against a set that fits: a package that gave way further than its user would want."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuild.base.errors import UnsatisfiableError
from envbuild.base.parallel import workers
from envbuild.compat.ranges import is_ceiling
from envbuild.compat.requirements import Requirements
from envbuild.net.packages.fetcher import CONNECTIONS, Fetcher
from envbuild.net.packages.releases import Release, releases
from envbuild.resolve import ages
from envbuild.resolve.python import Resolver
from envbuild.resolve.resolution import Chosen, needs_on, public

_ANY = SpecifierSet()


@dataclass(frozen=True)
class Objection:
    constraint: str
    refusal: UnsatisfiableError | None = None
    """None where the set will do if there is no better."""


@dataclass
class Review:
    fetcher: Fetcher
    resolver: Resolver
    chosen: Chosen
    wanted: Requirements
    ruled: Mapping[str, SpecifierSet]
    """The limits that the rules' search has set."""

    def objections(self) -> Iterator[Objection]:
        """The gentle ones first, since they often settle the others."""
        names = [name for name in dict.fromkeys([*self.wanted.spans, *self.chosen]) if self._gave_way(name)]
        self._list(names)
        for judge in (self._below_own_range, self._pre_release, self._years_back):
            yield from filter(None, map(judge, names))

    def _gave_way(self, name: str) -> bool:
        """Otherwise it has the version that it had, or the newest that the others allow."""
        choice = self.chosen.get(name)
        if choice is None or name in self.wanted.from_files:
            return False
        version = Version(choice.version)
        if self.resolver.keeps(name, version):
            return False
        if version.is_prerelease:
            return True
        is_ruled = name != "torch" and name in self.ruled
        return is_ruled or any(public(other) > version for other in choice.rejected)

    def _below_own_range(self, name: str) -> Objection | None:
        """Whoever writes `<4.35` means 4.34, so packages that are left open give way first."""
        allowed = [each for each in self._allowed(name) if each.version in self.ruled.get(name, _ANY)]
        if not allowed or not self._is_capped(name, self.wanted.own.get(name, _ANY)):
            return None
        top = public(allowed[-1].version)
        return Objection(f"{name}>={top}") if top > public(self.chosen[name].version) else None

    def _pre_release(self, name: str) -> Objection | None:
        choice = self.chosen[name]
        if not Version(choice.version).is_prerelease or self.wanted.spans.get(name, _ANY).prereleases:
            return None
        if not self._allowed(name) or not (choice.rejected or name in self.ruled):
            return None
        early = {public(each.version) for each in self._releases(name) if each.version.is_prerelease}
        cause = f"Only the pre-release {name} {choice.version} would fit beside {self._obstacles(name)}."
        return Objection(name + ",".join(f"!={each}" for each in sorted(early)), self._refusal(name, cause))

    def _years_back(self, name: str) -> Objection | None:
        version = public(self.chosen[name].version)
        # The chosen release counts, although it may be a pre-release.
        allowed = [each for each in self._releases(name) if each.version == version]
        allowed += [each for each in self._allowed(name) if each.version > version]

        def floor(day: date) -> Version | None:
            first = ages.first_recent(allowed, day)
            return public(first.version) if first and public(first.version) > version else None

        if not floor(date.max):
            return None
        if lowest := floor(min(self._days)):
            cause = (
                f"{name} would have to go years back, to {version}: "
                f"no release from {lowest} on fits beside {self._obstacles(name)}."
            )
            return Objection(f"{name}>={lowest}", self._refusal(name, cause))
        lowest = floor(max(self._days))
        return Objection(f"{name}>={lowest}") if lowest else None

    def _refusal(self, name: str, cause: str) -> UnsatisfiableError:
        pin = f"{name}=={self.chosen[name].version}"
        return UnsatisfiableError(cause, f'To take that release all the same, add "{pin}" to constraints.')

    def _obstacles(self, name: str) -> str:
        """The user's pins that the package depends on, or else all of them."""
        pins = {each: span for each, span in self.wanted.own.items() if span and each in self.chosen}
        near = [need.name for need in self.chosen[name].needs if need.name in pins]
        others = [each for each in dict.fromkeys(near or pins) if each != name]
        return ", ".join(f"{each}{pins[each]}" for each in others[:8]) or "the other packages"

    @cached_property
    def _days(self) -> list[date]:
        """The time of each pin that keeps out later releases, of its own package or of a dependency."""
        spans = {name: span for name, span in self.wanted.spans.items() if name in self.chosen}
        if "torch" in self.chosen:
            spans["torch"] = spans.get("torch", _ANY) & self._torch_span()
        self._list([name for name, span in spans.items() if is_ceiling(span)])
        capping = [name for name in self.wanted.exact() if name in spans and self._caps_others(name)]
        days = []
        for name, span in spans.items():
            if name in capping or self._is_capped(name, span):
                found, plain = releases(self.fetcher, name, yanked=True), _without_labels(span)
                days += [each.uploaded for each in found if each.uploaded and each.version in plain][-1:]
        return days or [date.max]

    def _caps_others(self, name: str) -> bool:
        return any(need.is_ceiling for need in self.chosen[name].needs)

    def _torch_span(self) -> SpecifierSet:
        """What is built for torch must follow it, so the hardware or a cap on torch counts as a pin."""
        caps = [owner for owner, need in needs_on("torch", self.chosen) if need.is_ceiling]
        if all(map(self._gave_way, caps)):
            return self.ruled.get("torch", _ANY)
        return SpecifierSet(f"<={public(self.chosen['torch'].version)}")

    def _is_capped(self, name: str, span: SpecifierSet) -> bool:
        found = ages.finals(self._releases(name)) if is_ceiling(span) else []
        return bool(found) and found[-1].version not in _without_labels(span)

    def _allowed(self, name: str) -> list[Release]:
        """The final releases that the profile and the other chosen releases leave open."""
        span, needs = self.wanted.spans.get(name, _ANY), needs_on(name, self.chosen)
        found = [each for each in ages.finals(self._releases(name)) if each.version in span]
        return [each for each in found if all(need.allows(each.version) for _, need in needs)]

    def _releases(self, name: str) -> list[Release]:
        return releases(self.fetcher, name, self.resolver.python)

    def _list(self, names: Sequence[str]) -> None:
        with workers(CONNECTIONS) as pool:
            pool.map(self._releases, names)


def _without_labels(span: SpecifierSet) -> SpecifierSet:
    return SpecifierSet(",".join(str(clause).partition("+")[0] for clause in span))
