"""The fewest changes after which a platform's packages meet the profile and break none of the rules."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from envbuild import compat
from envbuild.base.errors import UnsatisfiableError, UsageError
from envbuild.base.packages import is_torch_or_cuda
from envbuild.compat.query import Found
from envbuild.compat.requirements import Requirements, rank
from envbuild.compat.search import Search
from envbuild.compat.stack import Stack
from envbuild.environments import sources
from envbuild.environments.portable import state
from envbuild.environments.portable.install_spec import InstallSpec
from envbuild.environments.portable.wheelhouse import InstallSource
from envbuild.environments.profiles import spec_of
from envbuild.host.python import HostPython
from envbuild.model.profile import Profile
from envbuild.model.session import Session
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.installed import holds, metadata_wheels, parsed
from envbuild.resolve.python import Resolver
from envbuild.resolve.resolution import Choice
from envbuild.resolve.sources.direct import addresses


def plan(session: Session, host: HostPython) -> tuple[InstallSource, list[str]]:
    """What to install, and the warnings that go with it."""
    if by_address := addresses(session.profile):
        cause = f"--here takes packages from an index, and the profile gives {min(by_address)} by address."
        raise UsageError(cause, "Use --venv DIR, or list the path of a wheel of it in packages.")
    session.progress.note(f"Looking for the fewest changes to {host.executable}")
    with Fetcher(session.cache) as fetcher:
        planner = _Planner(session.profile, host, fetcher)
        return sources.from_cache(session, planner.plan()), planner.warnings


class _Planner:
    def __init__(self, profile: Profile, host: HostPython, fetcher: Fetcher) -> None:
        installed = host.installed()
        full_python = host.full_python
        self._profile = profile
        self._earlier = state.recorded(host.prefix / state.ADDED)
        self._target = replace(profile.target, glibc=host.glibc)
        self._markers = {"python_version": profile.python, "python_full_version": full_python, "extra": ""}
        self._fixed = {name for name, each in installed.items() if is_torch_or_cuda(name) or not each.movable}
        self._packages = metadata_wheels(installed, self._fixed)
        self._versions = {name: package.version for name, package in self._packages.items()}
        self.warnings: list[str] = []
        self._wanted = [self._as_given(each) for each in parsed(profile.packages) if self._applies(each)]
        limits = filter(self._applies, parsed(profile.constraints))
        self._constraints = [str(each) for each in limits if each.name not in self._fixed]
        self._rules = compat.load_rules(profile.rules, profile.waive)

        folder = fetcher.cache.scratch()
        self._files = {name: each.write(folder) for name, each in self._packages.items()}
        links = (folder.as_uri(), *fetcher.settings.find_links)
        for_uv = fetcher.settings.for_uv | {"UV_FIND_LINKS": ",".join(links)}
        fetcher.settings = replace(fetcher.settings, find_links=links, for_uv=for_uv)
        keep = [Wheel(name, version, "", 0, "") for name, version in self._versions.items()]
        self._resolver = Resolver(fetcher, profile, full_python, keep, host.glibc)
        for local in profile.wheels:
            self._resolver.offer(local.path, local.path.name)

    def plan(self) -> InstallSpec:
        suspects = self._suspects()
        others = self._needs_of_others()
        found, search = self._fewest(suspects, [str(need) for _, need in others])
        if not found and others:  # Breaking a package outside the stack is the last resort.
            found, search = self._fewest(suspects, [])
        if not found:
            causes = dict.fromkeys(f"{end.cause} [{end.rule.id}]" for end in search.dead_ends)
            headline = f"No working set keeps torch {self._versions['torch']}."
            fix = "Nothing was changed. `envbuild install PROFILE --venv DIR` brings its own torch."
            raise UnsatisfiableError("\n".join([headline, *(causes or search.refusals[:1])]), fix)
        changed = self._changed(found)
        self.warnings += [
            f"{owner} needs {need}, and may stop working with {need.name} {changed[need.name].version}."
            for owner, need in others
            if need.name in changed and not holds(need, changed[need.name].version)
        ]
        # A fresh session of the platform will lack what earlier runs added, too.
        wheels = {name: old for name, old in self._earlier.items() if self._versions.get(name) == old.version}
        wheels |= {name: self._resolver.pin(name, changed[name]) for name in sorted(changed)}
        used = {name for name, choice in found.packages.items() if choice.wheels} | self._used()
        kept = {name: self._versions[name] for name in sorted({"torch", *used} - wheels.keys())}
        cuda = found.stack.build.cuda if found.stack.build else None
        return spec_of(self._profile, cuda, sorted(wheels.values()), kept)

    def _as_given(self, need: Requirement) -> Requirement:
        version = self._versions.get(need.name, "")
        if need.name in self._fixed and not holds(need, version):
            self.warnings.append(f"{need.name} stays at {version}, although the profile asks for {need}.")
            return Requirement(need.name)
        return need

    def _applies(self, requirement: Requirement) -> bool:
        return not requirement.marker or requirement.marker.evaluate(self._markers)

    def _needs(self, name: str) -> list[Requirement]:
        return [each for each in self._packages[name].requires if self._applies(each)]

    def _used(self) -> set[str]:
        """The installed packages that the profile needs, directly or not."""
        used = set()
        waiting = [need.name for need in self._wanted]
        while waiting:
            name = waiting.pop()
            if name in self._packages and name not in used:
                used.add(name)
                waiting += [each.name for each in self._needs(name)]
        return used

    def _needs_of_others(self) -> list[tuple[str, Requirement]]:
        return [
            (name, need)
            for name in sorted(self._packages.keys() - self._used())
            for need in self._needs(name)
            if need.specifier and holds(need, self._versions.get(need.name, ""))
        ]

    def _suspects(self) -> list[str]:
        """The packages that might have to move. A conflict that no move can end is left to the suite."""
        names = {need.name for need in self._wanted}
        for match in compat.judge(self._versions, self._target, self._rules):
            if match.kind == "conflict" and not match.rule.add and self._fixed.issuperset(match.ranges):
                self.warnings.append(match.cause)
                self._rules = replace(self._rules, waived={**self._rules.waived, match.rule.id: "platform"})
            elif match.kind == "conflict":
                names.update(match.ranges)
        movable = (names & self._packages.keys()) - self._fixed
        return sorted(movable, key=lambda name: (-rank(name), name))

    def _fewest(self, suspects: list[str], limits: list[str]) -> tuple[Found[Choice] | None, Search[Choice]]:
        best: Found[Choice] | None = None
        missing = len({need.name for need in self._wanted} - self._packages.keys())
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
            yield fixed | (set(suspects) - {name})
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
            instead: Requirements | None = None,
        ) -> dict[str, Choice]:
            # The rules judge the whole environment, so they may move a package outside the profile.
            moved = [each.name for each in parsed(constraints) if each.name in self._packages]
            requirements = instead.lines if instead else lines
            every_limit = [*pins, *limits, *constraints, *self._constraints]
            chosen = self._resolver.resolve([*requirements, *extra, *moved], every_limit)
            return {name: Choice(version, ()) for name, version in self._versions.items()} | chosen

        wanted = Requirements.of([*lines, "torch"], self._target)
        return Search(resolve, replace(wanted, from_files=frozenset(pinned)), self._rules)

    def _changed(self, found: Found[Choice]) -> dict[str, Choice]:
        before = Stack.of(self._versions, self._target).versions
        after = found.stack.versions
        return {name: found.packages[name] for name in after if before.get(name) != after[name]}
