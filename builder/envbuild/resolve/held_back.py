"""Why a package that the profile names is below its newest release. The reasons are read off the set."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuild.base.parallel import workers
from envbuild.compat import Note, Rules
from envbuild.compat.judging import conflicts
from envbuild.compat.requirements import Requirements
from envbuild.compat.stack import Stack
from envbuild.model.repair import HELD, Repair
from envbuild.net.packages.fetcher import CONNECTIONS, Fetcher
from envbuild.net.packages.releases import releases
from envbuild.resolve import ages
from envbuild.resolve.python import Resolver
from envbuild.resolve.resolution import Chosen, NoSolutionError, UnreadSdistError, needs_on, public
from envbuild.resolve.uv_output import Need

_KIND = "held-back"
_BESIDE_A_RULE = ("profile", "repair", "dependency", "python", "no-wheel")
Reason = tuple[str, str]
"""A note's rule and text."""


@dataclass(frozen=True)
class Reasons:
    fetcher: Fetcher
    resolver: Resolver
    chosen: Chosen
    wanted: Requirements
    rules: Rules
    repairs: Sequence[Repair]

    def added_to(self, notes: Sequence[Note], names: Collection[str]) -> tuple[Note, ...]:
        """The rules' notes, and the reasons that those do not give."""
        ruled = {note.package for note in notes if note.kind == _KIND}
        # The rules know best why torch stays: the card, the driver or CUDA.
        names = [name for name in names if not (name == "torch" and name in ruled)]
        with workers(CONNECTIONS) as pool:
            reasons = pool.map(self._reason, names)
        more = [
            Note(name, reason[0], _KIND, reason[1])
            for name, reason in zip(names, reasons, strict=True)
            if reason and (name not in ruled or reason[0] in _BESIDE_A_RULE)
        ]
        return tuple(
            sorted([*notes, *more], key=lambda note: (note.package, note.kind, note.rule, note.text))
        )

    def _reason(self, name: str) -> Reason | None:
        """Each obstacle rules out some of the later releases. The one that leaves none is the reason."""
        version, python = public(self.chosen[name].version), self.resolver.python
        found = releases(self.fetcher, name)
        later = [each for each in ages.finals(found) if public(each.version) > version]
        if not later:
            return None
        span = self.wanted.own.get(name, SpecifierSet())
        if not (later := [each for each in later if each.version in span]):
            return "profile", f"The profile asks for {span}."
        for repair in self.repairs:
            if (repair.package, repair.kind) == (name, HELD):
                later = [each for each in later if each.version in SpecifierSet(repair.limit)]
                if not later:
                    return "repair", f"Later releases break {repair.needed_by}: {repair.cause}"
        for owner, need in needs_on(name, self.chosen):
            if not (later := [each for each in later if need.allows(each.version)]):
                return "dependency", f"{self._named(owner)} needs {need}."
        passed = {release.version for release in ages.passed_over(found, python)}
        runs = [each for each in later if all(python.meets(file.requires_python) for file in each.files)]
        if usable := [each for each in runs if each.suits(python) and each.version not in passed]:
            return self._against(name, usable[0].version)
        if later[-1] not in runs:
            return "python", f"The newest release needs a newer Python than {python.series}."
        system = f"Python {python.series} on {python.arch} with glibc {python.glibc}"
        return "no-wheel", f"Later releases have no wheel for {system}."

    def _against(self, name: str, version: Version) -> Reason:
        """What stands against the next release, which nothing in the set rules out by its version."""
        stack = Stack.of({each: choice.version for each, choice in self.chosen.items()}, self.wanted.target)
        if name == "torch" and (label := stack.versions[name].local):
            return "torch-build", f"This is the {label} build, and its source has no later one that fits."
        for match in conflicts(stack.changed(name, version), self.rules):
            if name in match.ranges and not match.rule.add:
                return match.rule.id, f"Held below {version}. {match.rule.cause}"
        needs = [need for need in self._needs(name, version) if need.name in self.chosen]
        unmet = {
            need: self._keeper(need, name) for need in needs if not need.allows(stack.versions[need.name])
        }
        if unmet:  # One that nothing keeps would just move along with the package.
            need = min(unmet, key=lambda need: (need.name != "torch", not unmet[need], need.name))
            keeper = unmet[need] or f"the lock has {self._named(need.name)}"
            return "dependency", f"{name} {version} needs {need}, but {keeper}."
        move = f"`envbuild lock --upgrade-package {name}` takes a later one if the other packages allow it."
        return "kept", f"This release was locked with the rest of the set. {move}"

    def _keeper(self, unmet: Need, asker: str) -> str:
        """What keeps a package from meeting the need, if one thing does."""
        fitting = [each.version for each in releases(self.fetcher, unmet.name) if unmet.allows(each.version)]
        span = self.wanted.own.get(unmet.name)
        if span and not any(version in span for version in fitting):
            return f"the profile asks for {unmet.name}{span}"
        for owner, need in needs_on(unmet.name, self.chosen):
            if fitting and owner != asker and not any(map(need.allows, fitting)):
                return f"{self._named(owner)} needs {need}"
        return ""

    def _needs(self, name: str, version: Version) -> Sequence[Need]:
        """uv tells them as it tries the release. Held to the locked versions, it goes no further."""
        needed = {need.name for need in self.chosen[name].needs} & self.chosen.keys()
        pins = [f"{each}=={self.chosen[each].version}" for each in sorted(needed)]
        try:
            chosen = self.resolver.resolve([f"{name}=={version}"], pins, sdists=self.fetcher.cache.scratch())
            return chosen[name].needs
        except (NoSolutionError, UnreadSdistError) as error:
            return error.trail.needs.get((name, str(version)), ())

    def _named(self, name: str) -> str:
        return f"{name} {self.chosen[name].version}"
