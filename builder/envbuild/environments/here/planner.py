"""The fewest changes after which a platform's packages meet the profile and break none of the rules."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from envbuild import compat
from envbuild.base.errors import UnsatisfiableError
from envbuild.base.packages import is_torch_or_cuda
from envbuild.compat.search import Found, Search
from envbuild.compat.stack import Stack
from envbuild.compat.wishes import Wishes, rank
from envbuild.host.python import HostPython
from envbuild.model.profile import Profile
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.installed import holds, parsed, stand_ins
from envbuild.resolve.python import Choice, Resolver


@dataclass(frozen=True)
class Changes:
    wheels: tuple[Wheel, ...]
    kept: Mapping[str, str]
    """The installed packages that the stack uses as they are."""
    cuda: str | None
    warnings: tuple[str, ...]


class Planner:
    def __init__(self, profile: Profile, platform: HostPython, fetcher: Fetcher) -> None:
        installed, full_python = platform.installed(), platform.full_python
        self._target = replace(profile.target, glibc=platform.glibc)
        self._markers = {"python_version": profile.python, "python_full_version": full_python, "extra": ""}
        self._fixed = {name for name, each in installed.items() if is_torch_or_cuda(name) or not each.movable}
        self._packages = stand_ins(installed, self._fixed)
        self._versions = {name: package.version for name, package in self._packages.items()}
        self._warnings: list[str] = []
        self._wanted = [self._as_given(each) for each in parsed(profile.packages) if self._applies(each)]
        self._rules = compat.load_rules(profile.rules, profile.waive)

        folder = fetcher.cache.scratch()
        self._files: dict[str, Path] = {name: each.write(folder) for name, each in self._packages.items()}
        links = (folder.as_uri(), *fetcher.settings.find_links)
        settings = fetcher.settings
        fetcher.settings = replace(
            settings, find_links=links, for_uv=settings.for_uv | {"UV_FIND_LINKS": ",".join(links)}
        )
        keep = [Wheel(name, version, "", 0, "") for name, version in self._versions.items()]
        self._resolver = Resolver(fetcher, profile, full_python, keep, platform.glibc)
        for local in profile.wheels:
            self._resolver.offer(local.path, local.path.name)

    def plan(self) -> Changes:
        suspects = self._suspects()
        others = self._wishes_of_others()
        # Breaking a package outside the stack is the last resort.
        for limits in ([str(each) for _, each in others], []) if others else ([],):
            found, failed = self._fewest(suspects, limits)
            if found:
                break
        else:
            causes = dict.fromkeys(f"{end.cause} [{end.rule.id}]" for end in failed.dead_ends)
            raise UnsatisfiableError(
                "\n".join(
                    [
                        f"No working set keeps torch {self._versions['torch']}.",
                        *(causes or failed.refusals[:1]),
                    ]
                ),
                "Nothing was changed. `envbuild install PROFILE --venv DIR` brings its own torch.",
            )
        changed = self._changed(found)
        self._warnings += [
            f"{owner} needs {wish}, and may stop working with {wish.name} {changed[wish.name].version}."
            for owner, wish in others
            if wish.name in changed and not holds(wish, changed[wish.name].version)
        ]
        used = {name for name, choice in found.packages.items() if choice.wheels} | self._used()
        return Changes(
            tuple(self._resolver.pin(name, changed[name]) for name in sorted(changed)),
            {name: self._versions[name] for name in sorted({"torch", *used} - {*changed})},
            found.stack.build.cuda if found.stack.build else None,
            tuple(self._warnings),
        )

    def _as_given(self, wish: Requirement) -> Requirement:
        if wish.name in self._fixed and not holds(wish, version := self._versions.get(wish.name, "")):
            self._warnings.append(f"{wish.name} stays at {version}, although the profile asks for {wish}.")
            return Requirement(wish.name)
        return wish

    def _applies(self, requirement: Requirement) -> bool:
        return not requirement.marker or requirement.marker.evaluate(self._markers)

    def _needs(self, name: str) -> list[Requirement]:
        return [each for each in self._packages[name].requires if self._applies(each)]

    def _used(self) -> set[str]:
        """The installed packages that the profile needs, directly or not."""
        used, waiting = set(), [wish.name for wish in self._wanted]
        while waiting:
            if (name := waiting.pop()) in self._packages and name not in used:
                used.add(name)
                waiting += [each.name for each in self._needs(name)]
        return used

    def _wishes_of_others(self) -> list[tuple[str, Requirement]]:
        return [
            (name, wish)
            for name in sorted(self._packages.keys() - self._used())
            for wish in self._needs(name)
            if wish.specifier and holds(wish, self._versions.get(wish.name, ""))
        ]

    def _suspects(self) -> list[str]:
        """The packages that might have to move. A conflict that no move can end is left to the suite."""
        names = {wish.name for wish in self._wanted}
        for match in compat.judge(self._versions, self._target, self._rules):
            if match.kind == "conflict" and not match.rule.add and self._fixed.issuperset(match.ranges):
                self._warnings.append(match.cause)
                self._rules = replace(self._rules, waived={**self._rules.waived, match.rule.id: "platform"})
            elif match.kind == "conflict":
                names.update(match.ranges)
        movable = names & self._packages.keys() - self._fixed
        return sorted(movable, key=lambda name: (-rank(name), name))

    def _fewest(self, suspects: list[str], limits: list[str]) -> tuple[Found[Choice] | None, Search[Choice]]:
        best: Found[Choice] | None = None
        missing = len({wish.name for wish in self._wanted} - self._packages.keys())
        for attempt, pinned in enumerate(self._attempts(suspects)):
            search = self._search(pinned, limits)
            found = search.run()
            if found and (best is None or len(self._changed(found)) < len(self._changed(best))):
                best = found
            # Nothing is better than only adding, or than moving one package once that has failed.
            if best and (attempt == 0 or len(self._changed(best)) <= missing + 1):
                break
        return best, search

    def _attempts(self, suspects: list[str]) -> Iterator[set[str]]:
        """What may not move: everything; then all suspects but one; then only what is fixed."""
        fixed = self._fixed & self._packages.keys()
        yield set(self._packages)
        for name in suspects:
            yield fixed | set(suspects) - {name}
        yield fixed

    def _search(self, pinned: Collection[str], limits: list[str]) -> Search[Choice]:
        lines = tuple(map(str, self._wanted))
        pins = [f"{name} @ {self._files[name].as_uri()}" for name in sorted(pinned)]

        def resolve(
            constraints: Sequence[str],
            extra: Sequence[str],
            _: str | None,
            /,
            *,
            requirements: Sequence[str] = lines,
        ) -> dict[str, Choice]:
            # The rules judge the whole environment, so they may move a package outside the profile.
            moved = [each.name for each in parsed(constraints) if each.name in self._packages]
            chosen = self._resolver.resolve([*requirements, *extra, *moved], [*pins, *limits, *constraints])
            return {name: Choice(version, ()) for name, version in self._versions.items()} | chosen

        wishes = Wishes.of([*lines, "torch"], self._target)
        return Search(resolve, replace(wishes, from_files=frozenset(pinned)), self._rules)

    def _changed(self, found: Found[Choice]) -> dict[str, Choice]:
        before = Stack.of(self._versions, self._target).versions
        return {
            name: found.packages[name]
            for name, now in found.stack.versions.items()
            if before.get(name) != now
        }
