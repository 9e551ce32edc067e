"""Locking the Python packages of an image."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from envbuild import compat
from envbuild.base.parallel import workers
from envbuild.model import repair
from envbuild.model.lock import Lock
from envbuild.model.session import Session
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import CONNECTIONS, Fetcher
from envbuild.resolve import sdists
from envbuild.resolve.python import Choice, NoSolutionError, Resolver
from envbuild.resolve.source_builds import build_wheel

MAX_SOURCE_BUILDS = 32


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
    profile = session.profile
    staying = [wheel for wheel in start.wheels if wheel.name not in moving] if start else []
    own = start.own_wheels if start else []
    system = bare.system(profile)
    # An own wheel stays only by being offered again below: an index's file of that name is another.
    from_index = [wheel for wheel in staying if wheel not in own]
    resolver = Resolver(fetcher, profile, system.python_version, from_index, system.glibc)
    changed = set(start.changed_inputs(profile)) if start else set()
    installer = start.installer if start and "arch" not in changed else resolver.pin_uv()
    bare = replace(bare, installer=installer)

    # A wheel that was built for this very system is not built again.
    for wheel in staying:
        cached = session.cache.file(wheel.sha256)
        same_system = changed.isdisjoint({"base", "python", "arch"})
        if start and same_system and wheel.name in start.built and cached.exists():
            resolver.offer(cached, wheel.file)
    for local in profile.wheels:
        resolver.offer(local.path, local.path.name)

    held = repair.requirements(bare.repairs, repair.HELD)
    added = repair.requirements(bare.repairs, repair.ADDED)
    resolve = _Resolution(session, fetcher, resolver, bare, [*profile.constraints, *held, *limits], added)
    rules = compat.load_rules(profile.rules, profile.waive)
    target = bare.target(profile)
    solution = compat.solve(
        resolve, profile.packages, target, rules, pytorch_index=profile.pytorch_index, advice=advice
    )
    wheels = resolve.pin(solution.packages)
    given = {local.path.name for local in profile.wheels}
    built = tuple(wheel.name for wheel in wheels if resolver.was_offered(wheel) and wheel.file not in given)
    return replace(bare, cuda=solution.cuda, wheels=wheels, built=built, notes=solution.notes)


@dataclass
class _Resolution:
    """uv's resolution, with a wheel built for each package that has none."""

    session: Session
    fetcher: Fetcher
    resolver: Resolver
    bare: Lock
    """The profile's lock with no wheels."""
    limits: Sequence[str]
    added: Sequence[str]
    tried: set[str] = field(default_factory=set)

    def __call__(
        self,
        constraints: Sequence[str],
        extra: Sequence[str],
        torch_index: str | None,
        /,
        *,
        requirements: Sequence[str] | None = None,
    ) -> dict[str, Choice]:
        constraints = [*constraints, *self.limits]
        extra = [*extra, *self.added]
        if requirements is not None:  # A search for some other set that works is no reason to compile.
            return self.resolver.resolve([*requirements, *extra, "pip"], constraints, torch_index)
        return self._resolve([*self.session.profile.packages, *extra, "pip"], constraints, torch_index)

    def pin(self, chosen: Mapping[str, Choice]) -> tuple[Wheel, ...]:
        with workers(CONNECTIONS) as pool:
            return tuple(pool.map(lambda name: self.resolver.pin(name, chosen[name]), sorted(chosen)))

    def _resolve(
        self, wanted: list[str], constraints: Sequence[str] = (), torch_index: str | None = None
    ) -> dict[str, Choice]:
        while True:
            try:
                return self.resolver.resolve(wanted, constraints, torch_index)
            except NoSolutionError as error:
                if not self._build_one(error):
                    raise

    def _build_one(self, error: NoSolutionError) -> bool:
        for name, spans in error.without_wheels.items():
            sdist = sdists.newest(self.fetcher, name, spans)
            if sdist and sdist.file not in self.tried and len(self.tried) < MAX_SOURCE_BUILDS:
                self.tried.add(sdist.file)
                source = sdist.fetch(self.fetcher)
                needed = self.pin(self._resolve(sdists.build_requirements(sdist, source)))
                wheel = build_wheel(self.session, sdist, source, replace(self.bare, wheels=needed))
                self.resolver.offer(wheel, wheel.name)
                return True
        return False
