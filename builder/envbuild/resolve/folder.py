"""Keeping `images/NAME` in step with its profile."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from packaging.utils import canonicalize_name

from envbuild.api.result import Result
from envbuild.base import files, locations
from envbuild.base.errors import EnvbuildError, UsageError, suggest
from envbuild.image.plan import Plan, make_plan
from envbuild.model import lock_file
from envbuild.model.lock import DebGoneError, Lock, Upgrade, moves
from envbuild.model.profile import Profile
from envbuild.model.session import Session
from envbuild.resolve import own_wheels

T = TypeVar("T")


@dataclass(frozen=True)
class Locked:
    plan: Plan
    moved: tuple[str, ...] = ()

    @property
    def result(self) -> Result:
        name, lock = self.plan.profile.name, self.plan.lock
        return Result(name, lock.packages, locations.outputs(name), self.moved, lock.notes)


def ensure(session: Session, upgrade: Upgrade | None = None, *, locked: bool = False) -> Locked:
    """The profile's plan, locking first if need be. With `locked`, a lock that must change is an error."""
    profile, folder = session.profile, locations.outputs(session.profile.name)
    _refuse_foreign(folder)
    with session.cache.exclusive(files.fingerprint(str(folder.resolve()))):
        previous, text = (found := stored(profile)) or (None, "")
        current = previous
        if previous:
            own_wheels.take_in(session, previous, folder)
        if locked:
            current, text = _require_current(profile, found)
        elif current is None or upgrade or current.changed_inputs(profile):
            current = _update(session, previous, upgrade or Upgrade())
            text = text if current == previous else lock_file.dumps(current)

        plan = make_plan(profile, current, text)
        own_wheels.keep(session, plan, folder)
        if current != previous or not (folder / lock_file.NAME).exists():
            files.write(folder / lock_file.NAME, text.encode())
        if previous:
            own_wheels.drop_unused(previous, current, folder)
        for path, data in _outdated(plan).items():
            files.write(folder / path, data)
    moved = moves(previous, current) if previous else []
    for line in moved:
        session.progress.note(f"Moved {line}")
    return Locked(plan, tuple(moved))


def with_files(
    session: Session, locked: bool, work: Callable[[Plan], T], upgrade: Upgrade | None = None
) -> tuple[Locked, T]:
    """Does work that fetches the lock's files. If mirrors have dropped one, the OS is pinned anew."""
    moved: tuple[str, ...] = ()
    try:
        first = ensure(session, upgrade, locked=locked)
        moved = first.moved
        return first, work(first.plan)
    except DebGoneError as gone:
        if locked:
            raise
        session.progress.note(f"{gone.cause.splitlines()[0].rstrip(':')}, so the OS packages are pinned anew")
    second = ensure(session, replace(upgrade or Upgrade(), system=True))
    return Locked(second.plan, moved + second.moved), work(second.plan)


def stored(profile: Profile) -> tuple[Lock, str] | None:
    """The lock in `./images`, else the one that ships for this name."""
    for folder in (locations.outputs(profile.name), locations.shipped("images") / profile.name):
        if (folder / lock_file.NAME).exists():
            return lock_file.read(folder / lock_file.NAME)
    return None


def _update(session: Session, previous: Lock | None, upgrade: Upgrade) -> Lock:
    from envbuild.net.packages.fetcher import Fetcher
    from envbuild.resolve.base_image import pin_base
    from envbuild.resolve.source_builds import build_wheel
    from envbuild.resolve.update import Tools, update

    with Fetcher(session.cache) as fetcher:
        tools = Tools(
            fetcher, session.progress, partial(pin_base, session), partial(build_wheel, session, fetcher)
        )
        return update(session.profile, previous, upgrade, tools)


def _require_current(profile: Profile, found: tuple[Lock, str] | None) -> tuple[Lock, str]:
    fix = f"Run `envbuild lock {profile.name}`."
    if not found:
        raise EnvbuildError(f"{profile.name} has no lock.", fix)
    if changed := found[0].changed_inputs(profile):
        raise EnvbuildError(f"The lock of {profile.name} is stale: {', '.join(changed)} changed.", fix)
    return found


def _check(profile: Profile) -> Locked:
    plan = make_plan(profile, *_require_current(profile, stored(profile)))
    folder = locations.outputs(profile.name)
    absent = [] if (folder / lock_file.NAME).exists() else [lock_file.NAME]
    if folder.exists() and (outdated := [*absent, *_outdated(plan)]):
        raise EnvbuildError(
            f"Out of date in {folder}: {', '.join(outdated)}.", f"Run `envbuild lock {profile.name}`."
        )
    return Locked(plan)


def _outdated(plan: Plan) -> dict[str, bytes]:
    from envbuild.image import context as render

    folder = locations.outputs(plan.profile.name)
    return {path: data for path, data in render.context(plan).items() if not files.holds(folder / path, data)}


def _refuse_foreign(folder: Path) -> None:
    for path in (folder / "Dockerfile", folder / "requirements.txt"):
        if path.is_file() and lock_file.MARK.encode() not in path.read_bytes()[:1024]:
            raise UsageError(
                f"{path} is not envbuild's, and would be replaced.", "Move it, or rename the profile."
            )


def _known_names(profile: Profile, names: Collection[str]) -> set[str]:
    """The names as the lock spells them. Debian's keep their dots."""
    if not names or not (found := stored(profile)):
        return set()
    known = {*found[0].packages, *(deb.name for deb in found[0].debs)}
    spelled = {name if name in known else str(canonicalize_name(name)) for name in names}
    for name in sorted(spelled - known):
        raise UsageError(f"The lock of {profile.name} has no package {name!r}.", suggest(name, known))
    return spelled


def current_lock(session: Session, locked: bool) -> tuple[Lock, str]:
    """The lock and its text. One that is current, and all on indexes, needs no `./images`."""
    found = stored(session.profile)
    if found is None or found[0].changed_inputs(session.profile) or found[0].built or session.profile.wheels:
        ensure(session, locked=locked)
        found = stored(session.profile)
    assert found
    return found
