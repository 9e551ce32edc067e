"""One environment under examination: the paste, the facts, and the commands that would change it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from packaging.version import Version

from envbuild.base import locations
from envbuild.compat import Match, Rules, Target, judge
from envbuild.compat.builds import Series, TorchBuild
from envbuild.compat.drivers import driver_runs
from envbuild.compat.stack import Stack, series_of
from envbuild.compat.tables import dotted
from envbuild.doctor.fixes import PipFixes
from envbuild.doctor.model import NOT_PACKAGES, Facts
from envbuild.doctor.paste import Paste
from envbuild.doctor.repair import Judged, Repair, Repairer, companions, follows_torch

DryRun = Callable[[Sequence[str]], dict[str, str] | None]
"""The versions that installing some requirements would change, or None if they do not resolve."""

_MOST_RESOLUTIONS = 4


@dataclass
class Case:
    paste: Paste
    facts: Facts
    rules: Rules
    fixes: PipFixes
    dry_run: DryRun | None = None
    _repairs: dict[str | None, Repair] = field(default_factory=dict)
    _judged: Judged = field(default_factory=dict)

    @cached_property
    def stack(self) -> Stack:
        return Stack.of(self.facts.packages, self.facts.target)

    @property
    def torch(self) -> Version | None:
        return self.stack.versions.get("torch")

    @cached_property
    def matches(self) -> list[Match]:
        return judge(self.facts.packages, self.facts.target, self.rules)

    def is_established(self, match: Match) -> bool:
        """Whether every fact that the match rests on is known, and none is merely a default."""
        facts, rule = self.facts, match.rule
        hardware = facts.gpu_count is not None
        known = {"device": hardware, "count": hardware, "python": facts.python, "glibc": facts.glibc}
        if not rule.when and facts.system != "Linux":  # The tables are of Linux builds.
            return rule.id == "companion-version"
        return (
            all(known.get(key, True) for key in rule.on)
            and (hardware or not rule.limit_on_gpu)
            and (facts.complete or not rule.add)
        )

    def repair(self, rule: str | None = None) -> Repair:
        """The change that ends every conflict, and the rule with this id. Empty if there is none."""
        if rule not in self._repairs:
            self._repairs[rule] = self._best(self._repairer(rule), None)
        return self._repairs[rule]

    def command(self, repair: Repair) -> str:
        lines, build = repair.requirements, repair.torch
        if build is None:
            return self.install(*lines) if lines else ""
        pins = self._torch_pins(build)
        # An installed build of the same version would satisfy the pin, and companions would keep theirs.
        force = len(pins) > 1 or self._same_release(build)
        if build.on_pypi and self.facts.system == "Linux":
            return self.fixes.install(*pins, *lines, force=force)
        first = self.fixes.install(*pins, index=build.index, force=force)
        return self.fixes.chain(first, self.fixes.install(*lines, pins[0])) if lines else first

    def other_torch(self, accepts: Callable[[TorchBuild], bool]) -> str:
        """The command that installs the nearest build of torch that suits the machine and `accepts`."""
        return self.command(self._best(self._repairer(None), accepts))

    def other_release(self, accepts: Callable[[Series], bool]) -> str:
        """The same, where a CPU build stays one and any other is replaced by a CUDA build."""
        cuda = not self.stack.cpu_only
        return self.other_torch(lambda build: accepts(build.series) and bool(build.cuda) == cuda)

    def install(self, *requirements: str) -> str:
        return self.fixes.install(*requirements, *self._held_torch(requirements))

    def upgrade(self, *packages: str | None) -> str:
        """Empty if none of them can move by itself."""
        newest = self._repairer(None).newest
        names = [name for name in packages if name and name not in (*NOT_PACKAGES, "torch")]
        spans = {name: newest(name) for name in names if not follows_torch(name)}
        return self.fixes.upgrade(spans, *self._held_torch(spans)) if spans else ""

    def reinstall(self, package: str, *, dependencies: bool = False) -> str:
        version = self.stack.versions.get(package)
        pin = f"{package}=={version}" if version else package
        index = _index_of(version) if version and package.startswith("torch") else None
        return self.fixes.reinstall(pin, index=index, dependencies=dependencies)

    def matching_companion(self, package: str) -> str:
        """torchvision and its like, of the version and from the index that fit the installed torch."""
        if self.torch is None:
            return self.fixes.install("torch", package, force=True)
        install = self.fixes.install(package, f"torch=={self.torch.public}", index=_index_of(self.torch))
        return self.fixes.chain(self.fixes.uninstall(package), install)

    def nearest_profile(self) -> str:
        """Advice for an environment that no small change repairs."""
        from envbuild.model import profile  # Slow to import, and seldom needed.

        if self.facts.gpu_count is not None:
            ours = self.facts.target
            paths = sorted(locations.shipped("profiles").glob("[!_]*.toml"), key=lambda path: path.stem)
            for each in map(profile.load, paths):
                theirs = each.target
                same_card = _capability(theirs) == _capability(ours)
                if same_card and theirs.arch == ours.arch and driver_runs(ours.driver, theirs.cuda):
                    return f"Start from a set that works: `envbuild install {each.name} --venv .venv`."
        return "On that machine, `envbuild init NAME` writes a profile whose packages suit its hardware."

    def _repairer(self, rule: str | None) -> Repairer:
        present = {match.rule.id for match in self.matches}

        def unwanted(match: Match) -> bool:
            # A conflict that depends on unknown facts may stay, but must not be brought in.
            new = bool(match.rule.when) and not match.rule.add and match.rule.id not in present
            return match.rule.id == rule or (match.kind == "conflict" and (new or self.is_established(match)))

        return Repairer(self.stack, self.rules, unwanted, self._judged)

    def _held_torch(self, moving: Iterable[str]) -> list[str]:
        """torch stays as it is: a resolver that may move it picks a build with no regard to the card."""
        moves = any(word == "torch" or word.startswith(("torch=", "torch>", "torch<")) for word in moving)
        return [f"torch=={self.torch.public}"] if self.torch and not (moves or self.fixes.keeps_pins) else []

    def _best(self, repairer: Repairer, new_torch: Callable[[TorchBuild], bool] | None) -> Repair:
        """With a resolver, the first repair whose real outcome the rules accept, as exact pins."""
        first = None
        for repair in islice(repairer.repairs(new_torch), _MOST_RESOLUTIONS):
            if not (repair.spans or repair.torch):
                break
            if self.dry_run is None or (repair.torch and not repair.torch.on_pypi):
                return repair
            first = first or repair
            wanted = self._torch_pins(repair.torch) if repair.torch else []
            wanted += repair.requirements
            changes = self.dry_run([*wanted, *self._held_torch(wanted)]) or {}
            after = judge(self.facts.packages | changes, self.facts.target, self.rules)
            if changes and not any(map(repairer.unwanted, after)):
                named = {"torch", *companions(), *repair.spans} if repair.torch else set(repair.spans)
                return Repair({name: f"=={changes[name]}" for name in changes if name in named})
        return first or Repair({})

    def _same_release(self, build: TorchBuild) -> bool:
        return bool(self.torch and series_of(self.torch) == build.series and not self.torch.is_prerelease)

    def _torch_pins(self, build: TorchBuild) -> list[str]:
        version = f"{dotted(build.series)}.*"
        if self.torch and self._same_release(build):
            version = self.torch.public
        beside = [name for name in companions() if name.startswith("torch") and name in self.facts.packages]
        return [f"torch=={version}", *beside]


def _index_of(version: Version) -> str | None:
    return version.local if version.local and version.local.isalnum() else None


def _capability(target: Target) -> tuple[int, int] | None:
    return target.gpu.capability if target.gpu else None
