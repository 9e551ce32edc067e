"""Making a lock from a profile and the lock before it, moving as little as possible."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from envbuild import compat
from envbuild.base.errors import UnsatisfiableError
from envbuild.base.parallel import workers
from envbuild.base.progress import Progress
from envbuild.model.lock import BaseImage, Lock, Upgrade, inputs_of, system_of
from envbuild.model.profile import Profile
from envbuild.model.wheel import Wheel
from envbuild.net.packages.fetcher import CONNECTIONS, Fetcher
from envbuild.resolve import sdists
from envbuild.resolve.python import Choice, Resolver
from envbuild.resolve.system import lock_system

MAX_SOURCE_BUILDS = 32


@dataclass(frozen=True)
class Tools:
    """What locking needs from the layers above it."""

    fetcher: Fetcher
    progress: Progress
    pin_base: Callable[[], BaseImage]
    build_wheel: Callable[[sdists.Sdist, Path, Lock], Path]


def update(profile: Profile, previous: Lock | None, upgrade: Upgrade, tools: Tools) -> Lock:
    rules = compat.load_rules(profile.rules, profile.waive)
    changed = set(previous.changed_inputs(profile)) - {"apt"} if previous else set()
    image = None
    if profile.base:
        kept = previous and not (upgrade.system or changed & {"base", "python", "arch"})
        image = previous.image if previous and kept else tools.pin_base()
    base, extras = (
        ((), ()) if image else lock_system(profile, previous, upgrade, tools.fetcher, tools.progress)
    )

    inputs = inputs_of(profile)
    if previous and not (changed or upgrade.python or set(upgrade.packages) & previous.packages.keys()):
        return replace(previous, inputs=inputs, base=base, extras=extras, image=image)

    tools.progress.note(f"Resolving the Python packages of {profile.name}")
    staying = (
        [w for w in previous.wheels if w.name not in upgrade.packages]
        if previous and not upgrade.python
        else []
    )
    platform = system_of(profile, base, image)
    # An own wheel stays only by being offered again below: an index's file of that name is another.
    from_index = [wheel for wheel in staying if not (previous and wheel in previous.own_wheels)]
    resolver = Resolver(tools.fetcher, profile, platform.python_version, from_index, platform.glibc)
    if previous and not upgrade.python and "arch" not in changed:
        installer = previous.installer
    else:
        installer = resolver.pin("uv", resolver.resolve([f"uv=={version('uv')}"])["uv"])
    bare = Lock(inputs, None, (), installer, base, extras, image=image)

    # A wheel that was built for this very system is not built again.
    for wheel in staying if previous and not changed & {"base", "python", "arch"} else ():
        if previous and wheel.name in previous.built and tools.fetcher.cache.file(wheel.sha256).exists():
            resolver.offer(tools.fetcher.cache.file(wheel.sha256), wheel.file)
    for local in profile.wheels:
        resolver.offer(local.path, local.path.name)

    resolve = _Resolution(profile, resolver, bare, tools)
    solution = compat.solve(
        resolve, profile.packages, bare.target(profile), rules, pytorch_index=profile.pytorch_index
    )
    wheels = resolve.pin(solution.packages)
    given = {local.path.name for local in profile.wheels}
    built = tuple(wheel.name for wheel in wheels if resolver.was_offered(wheel) and wheel.file not in given)
    return replace(bare, cuda=solution.cuda, wheels=wheels, built=built, notes=solution.notes)


class _Resolution:
    """uv's resolution, with a wheel built for each package that has none."""

    def __init__(self, profile: Profile, resolver: Resolver, bare: Lock, tools: Tools) -> None:
        self._profile, self._resolver, self._bare, self._tools = profile, resolver, bare, tools
        self._tried: set[str] = set()

    def __call__(
        self,
        constraints: Sequence[str],
        extra: Sequence[str],
        torch_index: str | None,
        /,
        *,
        requirements: Sequence[str] | None = None,
    ) -> dict[str, Choice]:
        wanted = [*(self._profile.packages if requirements is None else requirements), *extra, "pip"]
        # A search for some other set that works is no reason to compile anything.
        return self._resolve(wanted, constraints, torch_index, may_build=requirements is None)

    def pin(self, chosen: Mapping[str, Choice]) -> tuple[Wheel, ...]:
        with workers(CONNECTIONS) as pool:
            return tuple(pool.map(lambda name: self._resolver.pin(name, chosen[name]), sorted(chosen)))

    def _resolve(
        self,
        wanted: list[str],
        constraints: Sequence[str] = (),
        index: str | None = None,
        may_build: bool = True,
    ) -> dict[str, Choice]:
        while True:
            try:
                return self._resolver.resolve(wanted, constraints, index)
            except UnsatisfiableError as error:
                if not (may_build and self._build_one(error.cause)):
                    raise

    def _build_one(self, explanation: str) -> bool:
        fetcher = self._tools.fetcher
        for name, spans in sdists.wheelless(explanation):
            sdist = sdists.newest(fetcher, name, spans)
            if sdist and sdist.file not in self._tried and len(self._tried) < MAX_SOURCE_BUILDS:
                self._tried.add(sdist.file)
                source = sdist.fetch(fetcher)
                needed = self.pin(self._resolve(sdists.build_requirements(sdist, source)))
                wheel = self._tools.build_wheel(sdist, source, replace(self._bare, wheels=needed))
                self._resolver.offer(wheel, wheel.name)
                return True
        return False
