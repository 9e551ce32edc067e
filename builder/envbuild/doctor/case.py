"""One environment under examination: the paste, the facts, and the commands that would change it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from envbuild.compat import Match, Rules, judge
from envbuild.compat.builds import TorchBuild
from envbuild.compat.drivers import driver_floor, driver_meets
from envbuild.compat.stack import Stack, series_of
from envbuild.compat.tables import dotted
from envbuild.doctor.installer import Installer
from envbuild.doctor.model import NOT_PACKAGES, Facts
from envbuild.doctor.paste import Paste
from envbuild.doctor.repair import Judged, Repair, Repairer, companions, follows_torch
from envbuild.net.packages.settings import torch_index

Resolve = Callable[[Sequence[str]], dict[str, str] | None]
"""The versions that installing some requirements would change, or None if they do not resolve."""

_MOST_RESOLUTIONS = 4


@dataclass
class Case:
    paste: Paste
    facts: Facts
    rules: Rules
    installer: Installer = field(default_factory=Installer)
    resolve: Resolve | None = None
    _commands: dict[str | None, str] = field(default_factory=dict)
    _judged: Judged = field(default_factory=dict)

    @cached_property
    def stack(self) -> Stack:
        return Stack.of(self.facts.packages, self.facts.target)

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

    def repair(self, rule: str | None = None) -> str:
        """The command that ends every conflict, and the rule with this id. Empty if there is none."""
        if rule not in self._commands:
            self._commands[rule] = self._best(self._repairer(rule), None)
        return self._commands[rule]

    def other_torch(self, accepts: Callable[[TorchBuild], bool]) -> str:
        """The command that installs the nearest build of torch that suits the machine and `accepts`."""
        return self._best(self._repairer(None), accepts)

    def install(self, *requirements: str) -> str:
        """torch stays as it is: a resolver that may move it picks a build with no regard to the card."""
        return self.installer.install(*requirements, *self._held_torch(requirements))

    def upgrade(self, *packages: str) -> str:
        movable = [
            name for name in packages if name not in (*NOT_PACKAGES, "torch") and not follows_torch(name)
        ]
        repairer = self._repairer(None)
        return (
            self.install("--upgrade", *(name + repairer.newest(name) for name in movable)) if movable else ""
        )

    def reinstall(self, *packages: str) -> str:
        versions = self.stack.versions
        pins = [f"{name}=={versions[name]}" if name in versions else name for name in packages]
        label = next((versions[n].local for n in packages if n.startswith("torch") and n in versions), None)
        index = ["--index-url", torch_index(label)] if label and label.isalnum() else []
        return self.installer.install("--force-reinstall", "--no-deps", *pins, *index)

    def matching_companion(self, package: str) -> str:
        """torchvision and its like, of the version and from the index that fit the installed torch."""
        torch = self.stack.versions.get("torch")
        if torch is None:
            return self.installer.install("--force-reinstall", "torch", package)
        index = ["--index-url", torch_index(torch.local)] if torch.local and torch.local.isalnum() else []
        install = self.installer.install(package, f"torch=={torch.public}", *index)
        return self.installer.chain(self.installer.uninstall(package), install)

    def nearest_profile(self) -> str:
        """Advice for an environment that no small change repairs."""
        from envbuild.base import locations
        from envbuild.model import profile

        gpu, driver = self.facts.gpu, self.facts.driver
        paths = sorted(locations.shipped("profiles").glob("[!_]*.toml"), key=lambda path: path.stem)
        for each in map(profile.load, paths if self.facts.gpu_count is not None else ()):
            theirs = each.hardware
            floor = driver_floor(theirs.cuda) if theirs.cuda else "0"
            same_card = (theirs.gpu and theirs.gpu.capability) == (gpu and gpu.capability)
            if (
                same_card
                and theirs.arch.name == self.facts.target.arch
                and driver_meets(driver or floor, floor)
            ):
                return f"Start from a set that works: `envbuild install {each.name} --venv .venv`."
        return "On that machine, `envbuild init NAME` writes a profile whose packages suit its hardware."

    def _repairer(self, rule: str | None) -> Repairer:
        present = {match.rule.id for match in self.matches}

        def unwanted(match: Match) -> bool:
            # A conflict that depends on unknown facts may stay, but must not be brought in.
            new = match.rule.when and not match.rule.add and match.rule.id not in present
            return match.rule.id == rule or (
                match.kind == "conflict" and bool(new or self.is_established(match))
            )

        return Repairer(self.stack, self.rules, unwanted, self._judged)

    def _held_torch(self, moving: Iterable[str]) -> list[str]:
        torch = self.stack.versions.get("torch")
        moves = any(word == "torch" or word.startswith(("torch=", "torch>", "torch<")) for word in moving)
        return [f"torch=={torch.public}"] if torch and not (moves or self.installer.keeps_pins) else []

    def _best(self, repairer: Repairer, new_torch: Callable[[TorchBuild], bool] | None) -> str:
        """With a resolver, the first repair whose real outcome the rules accept, as exact pins."""
        first = ""
        for repair in islice(repairer.repairs(new_torch=new_torch), _MOST_RESOLUTIONS):
            if not (repair.spans or repair.torch):
                break
            first = first or self._command(repair)
            if self.resolve is None or (repair.torch and not repair.torch.on_pypi):
                return self._command(repair)
            wanted = [*self._torch_pins(repair.torch), *(name + span for name, span in repair.spans.items())]
            changes = self.resolve([*wanted, *self._held_torch(wanted)])
            after = judge(self.facts.packages | (changes or {}), self.facts.target, self.rules)
            if changes and not any(map(repairer.unwanted, after)):
                named = {*repair.spans, *(["torch", *companions()] if repair.torch else [])}
                return self.install(*(f"{name}=={changes[name]}" for name in changes if name in named))
        return first

    def _torch_pins(self, build: TorchBuild | None) -> list[str]:
        if build is None:
            return []
        torch = self.stack.versions.get("torch")
        same = torch and series_of(torch) == build.series and not torch.is_prerelease
        version = torch.public if torch and same else f"{dotted(build.series)}.*"
        beside = [name for name in companions() if name.startswith("torch") and name in self.facts.packages]
        return [f"torch=={version}", *beside]

    def _command(self, repair: Repair) -> str:
        lines = [name + span for name, span in repair.spans.items()]
        if (build := repair.torch) is None:
            return self.install(*lines)
        pins = self._torch_pins(build)
        # An installed build of the same version would satisfy the pin, and companions would keep theirs.
        force = ["--force-reinstall"] if len(pins) > 1 or not pins[0].endswith("*") else []
        if build.on_pypi and self.facts.system == "Linux":
            return self.installer.install(*force, *pins, *lines)
        first = self.installer.install(*force, *pins, "--index-url", torch_index(build.index))
        return self.installer.chain(first, self.installer.install(*lines, pins[0])) if lines else first
