"""Locking the Python packages of an image."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from packaging.version import Version

from envbuild import compat
from envbuild.base.errors import UnsatisfiableError
from envbuild.base.parallel import workers
from envbuild.compat.judging import additions
from envbuild.compat.requirements import Requirements
from envbuild.compat.solving import Solution
from envbuild.model import repair
from envbuild.model.lock import Lock
from envbuild.model.origin import INDEX
from envbuild.model.session import Session
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import CONNECTIONS, Fetcher
from envbuild.net.packages.releases import releases
from envbuild.resolve import held_back, other_pythons
from envbuild.resolve.candidates import Candidates
from envbuild.resolve.newest import Newest
from envbuild.resolve.python import Resolver
from envbuild.resolve.resolution import Choice, Chosen, public
from envbuild.resolve.sources import Sources


def lock_wheels(
    session: Session,
    fetcher: Fetcher,
    bare: Lock,
    start: Lock | None,
    moving: Collection[str] = (),
    limits: Sequence[str] = (),
    *,
    advice: bool = True,
) -> Lock:
    """`bare`, which has the OS and the repairs, with the wheels and all that goes with them.

    The versions of `start` stay where they can, except those of `moving`. `limits` are more constraints.
    Without `advice`, the lock has no notes, and a refusal comes at once, with no search for a set that works.
    """
    return _Locking(session, fetcher, bare, start, moving).lock(limits, advice)


class _Locking:
    def __init__(
        self, session: Session, fetcher: Fetcher, bare: Lock, start: Lock | None, moving: Collection[str]
    ) -> None:
        profile = self._profile = session.profile
        system = bare.system(profile)
        self._fetcher = fetcher
        self._start = start
        self._target = bare.target(profile)
        self._rules = compat.load_rules(profile.rules, profile.waive)
        keep = _preferred(start, moving) if start else []
        self._resolver = Resolver(fetcher, profile, system.python_version, keep, system.glibc)
        changed = set(start.changed_inputs(profile)) if start else set()
        self._installer = start.installer if start and "arch" not in changed else None
        self._bare = bare
        self._sources = Sources(session, fetcher, self._bare, start, moving, self._lock_tools)
        self._from_index = Candidates(fetcher, self._resolver, self._sources, {})
        self._carried: list[Wheel] = []
        if start and changed.isdisjoint({"base", "python", "arch"}):
            self._carried = [w for w in start.wheels if w.name not in moving and self._is_carried(w, start)]
        for wheel in self._carried:
            self._resolver.offer(session.cache.file(wheel.sha256), wheel.file)
        for local in profile.wheels:
            self._resolver.offer(local.path, local.path.name)

    def lock(self, limits: Sequence[str], advice: bool) -> Lock:
        profile, repairs = self._profile, self._bare.repairs
        held = repair.requirements(repairs, repair.HELD)
        added = repair.requirements(repairs, repair.ADDED)
        wanted = Requirements.of(profile.packages, self._target, profile.constraints, [*held, *limits])
        direct = self._sources.direct()
        wanted = replace(wanted, from_files=frozenset(direct))
        candidates = Candidates(self._fetcher, self._resolver, self._sources, direct)
        listed = sorted(wanted.named - direct.keys()) if advice else []
        with workers(CONNECTIONS) as pool:
            installer = pool.submit(lambda: self._installer or self._resolver.pin_uv())
            for name in listed:  # The notes need them, and uv leaves the time.
                pool.submit(releases, self._fetcher, name)
            also = [*added, "pip"]
            if advice:
                solution = self._solve(candidates, wanted, also, advice)
            else:
                solution = self._try(candidates, wanted, also)
        chosen = dict(solution.packages)
        wheels = self._wheels(candidates, chosen)
        lock = replace(self._bare, cuda=solution.cuda, wheels=wheels, installer=installer.result())
        lock = self._with_carried(self._sources.recorded_in(lock))
        if not advice:
            return replace(lock, notes=())
        reasons = held_back.Reasons(self._fetcher, self._resolver, chosen, wanted, self._rules, repairs)
        return replace(lock, notes=reasons.added_to(solution.notes, chosen.keys() & listed))

    def _try(self, candidates: Candidates, wanted: Requirements, also: Sequence[str]) -> Solution[Choice]:
        """A trial is much like its start. Asking at once for what the rules added there spares a run."""
        likely = additions(self._start.packages, self._target, self._rules) if self._start else []
        solution = self._solve(candidates, wanted, [*also, *likely], advice=False)
        versions = {name: choice.version for name, choice in solution.packages.items()}
        if set(likely) <= set(additions(versions, self._target, self._rules)):
            return solution
        return self._solve(candidates, wanted, also, advice=False)

    def _solve(
        self, candidates: Candidates, wanted: Requirements, also: Sequence[str], advice: bool
    ) -> Solution[Choice]:
        resolve = Newest(self._fetcher, self._resolver, candidates, wanted, also)
        on_index = self._profile.pytorch_index
        try:
            return compat.solve(resolve, wanted, self._rules, pytorch_index=on_index, advice=advice)
        except UnsatisfiableError as error:
            blamed = set(re.findall(r"[a-z0-9][a-z0-9-]*", error.cause)) if advice else set()
            others = [
                other_pythons.advice(self._fetcher, self._resolver.python, name, span)
                for name, span in wanted.own.items()
                if name in blamed
            ]
            raise UnsatisfiableError(error.cause, "\n".join(filter(None, [*others, error.fix]))) from None

    def _lock_tools(self, requirements: Sequence[str]) -> tuple[Wheel, ...]:
        wanted = Requirements.of(requirements, self._target)
        solution = self._solve(self._from_index, wanted, (), advice=False)
        return self._wheels(self._from_index, dict(solution.packages))

    def _wheels(self, candidates: Candidates, chosen: Chosen) -> tuple[Wheel, ...]:
        """Sources are built last, each after those that it needs."""
        sources = {name: source for name in chosen if (source := candidates.source_of(name, chosen))}
        with workers(CONNECTIONS) as pool:
            wheels = pool.map(lambda name: self._resolver.pin(name, chosen[name]), chosen.keys() - sources)
        while sources:
            name = min(sources, key=lambda each: (any(n.name in sources for n in chosen[each].needs), each))
            with other_pythons.advising(self._fetcher, self._resolver.python, name, chosen[name].version):
                wheels.append(self._sources.wheel(sources.pop(name), sorted(wheels)))
        return tuple(sorted(wheels))

    def _is_carried(self, wheel: Wheel, start: Lock) -> bool:
        """Whether this built wheel must serve as it is, since its sdist is not on record or is gone."""
        if wheel.name not in start.built or not self._fetcher.cache.file(wheel.sha256).exists():
            return False
        origin = next((each for each in start.origins if each.name == wheel.name), None)
        if origin is None or origin.kind != INDEX:
            return origin is None
        found = releases(self._fetcher, wheel.name)
        return not any(each.version == public(wheel.version) and each.sdist for each in found)

    def _with_carried(self, lock: Lock) -> Lock:
        names = {wheel.name for wheel in self._carried if wheel in lock.wheels}
        before = [each for each in self._start.origins if each.name in names] if self._start else []
        origins = sorted([*lock.origins, *before], key=lambda origin: origin.name)
        return replace(lock, built=tuple(sorted({*lock.built, *names})), origins=tuple(origins))


def _preferred(start: Lock, moving: Collection[str]) -> list[Wheel]:
    """An index's file is kept. Of an sdist only the version is, and of what the profile gave, nothing."""
    kinds = dict.fromkeys(start.built, INDEX) | {origin.name: origin.kind for origin in start.origins}
    own = start.own_wheels
    kept = []
    for wheel in start.wheels:
        if kinds.get(wheel.name) == INDEX:
            kept.append(Wheel(wheel.name, Version(wheel.version).public, "", 0, ""))
        elif wheel.name not in kinds and wheel not in own:
            kept.append(wheel)
    return [wheel for wheel in kept if wheel.name not in moving]
