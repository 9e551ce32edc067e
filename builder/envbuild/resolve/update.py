"""Making a lock from a profile and the lock before it, moving as little as possible."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from envbuild import compat
from envbuild.base.parallel import workers
from envbuild.image import payload
from envbuild.model.lock import Deb, Lock, Upgrade, inputs_of, system_of
from envbuild.model.session import Session
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import CONNECTIONS, Fetcher
from envbuild.resolve import sdists
from envbuild.resolve.base_image import pin_base
from envbuild.resolve.python import Choice, NoSolutionError, Resolver
from envbuild.resolve.source_builds import build_wheel
from envbuild.resolve.system import lock_system

MAX_SOURCE_BUILDS = 32


def update(session: Session, previous: Lock | None, upgrade: Upgrade) -> Lock:
    profile = session.profile
    fetcher = session.resources.enter_context(Fetcher(session.cache))
    rules = compat.load_rules(profile.rules, profile.waive)
    inputs = inputs_of(profile)
    changed = set(previous.changed_inputs(profile)) - {"apt"} if previous else set()
    same_system = changed.isdisjoint({"base", "python", "arch"})
    payload_pin = previous.payload if previous and not upgrade.payload else payload.current_pin()

    if profile.base:
        base: tuple[Deb, ...] = ()
        extras = base
        image = previous.image if previous and same_system and not upgrade.system else pin_base(session)
    else:
        base, extras = lock_system(profile, previous, upgrade, fetcher, session.progress)
        image = None
    if previous and not (changed or upgrade.python or previous.packages.keys() & upgrade.packages):
        return replace(previous, inputs=inputs, payload=payload_pin, base=base, extras=extras, image=image)

    session.progress.note(f"Resolving the Python packages of {profile.name}")
    start = None if upgrade.python else previous
    staying = [wheel for wheel in start.wheels if wheel.name not in upgrade.packages] if start else []
    own = start.own_wheels if start else []
    system = system_of(profile, base, image)
    # An own wheel stays only by being offered again below: an index's file of that name is another.
    from_index = [wheel for wheel in staying if wheel not in own]
    resolver = Resolver(fetcher, profile, system.python_version, from_index, system.glibc)
    installer = start.installer if start and "arch" not in changed else resolver.pin_uv()
    bare = Lock(inputs, None, (), installer, payload_pin, base, extras, image=image)

    # A wheel that was built for this very system is not built again.
    for wheel in staying:
        cached = session.cache.file(wheel.sha256)
        if start and same_system and wheel.name in start.built and cached.exists():
            resolver.offer(cached, wheel.file)
    for local in profile.wheels:
        resolver.offer(local.path, local.path.name)

    resolve = _Resolution(session, fetcher, resolver, bare)
    target = bare.target(profile)
    solution = compat.solve(resolve, profile.packages, target, rules, pytorch_index=profile.pytorch_index)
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
