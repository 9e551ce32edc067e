"""Keeping `images/NAME` in step with its profile."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from packaging.utils import canonicalize_name

from envbuild.base import files, locations
from envbuild.base.errors import EnvbuildError, UsageError, suggest
from envbuild.image.plan import Plan, make_plan
from envbuild.model import lock_file
from envbuild.model.lock import PAYLOAD_NAME, DebGoneError, Upgrade, moves
from envbuild.model.lock_file import Stored, stored
from envbuild.model.profile import Profile
from envbuild.model.repair import Repair
from envbuild.model.session import Session
from envbuild.resolve import generated, own_wheels

T = TypeVar("T")

Prove = Callable[[Stored], Stored]
"""Gets a lock before it is written, and gives back the one to write."""

_NOTHING = Upgrade()


@dataclass(frozen=True)
class Locked:
    plan: Plan
    moved: tuple[str, ...] = ()
    repaired: tuple[Repair, ...] = ()
    """The repairs that the lock before did not have."""


def lock(session: Session, everything: bool, packages: Collection[str], prove: Prove | None) -> Locked:
    """Locks on request. That also completes the folder, and an upgrade writes its generated files anew."""
    names = _known_names(session.profile, packages)
    upgrade = Upgrade(everything, everything, everything or PAYLOAD_NAME in names, names)

    def refresh(plan: Plan) -> None:
        with _exclusive(session):
            generated.write_git_settings(locations.outputs(plan.profile.name))
            if upgrade or not generated.Record.of(locations.outputs(plan.profile.name)):
                generated.Update(plan, True, force=True).apply(session.progress)

    return with_plan(session, False, refresh, upgrade, prove)[0]


def check(profile: Profile) -> Locked:
    """Writes nothing. Anything out of date is an error."""
    plan = make_plan(profile, *_require_current(profile, stored(profile)))
    folder = locations.outputs(profile.name)
    if folder.exists():
        absent = [] if (folder / lock_file.NAME).exists() else [lock_file.NAME]
        if outdated := absent + generated.outdated(plan):
            fix = f"Run `envbuild lock {profile.name}`."
            raise EnvbuildError(f"Out of date in {folder}: {', '.join(outdated)}.", fix)
    return Locked(plan)


def ensure(session: Session, locked: bool, upgrade: Upgrade = _NOTHING, prove: Prove | None = None) -> Locked:
    """The profile's plan, locking first if need be. With `locked`, nothing is written to the project."""
    profile = session.profile
    folder = locations.outputs(profile.name)
    with _exclusive(session):
        previous = stored(profile)
        if previous:
            own_wheels.take_in(session, previous.lock, folder)
        current = _require_current(profile, previous) if locked else _updated(session, previous, upgrade)
        if prove and not locked:
            current = prove(current)
        plan = make_plan(profile, *current)
        own_wheels.complete(session, plan, folder)
        if not locked:
            _write(session, plan, current, previous)
    moved = moves(previous.lock, current.lock) if previous else []
    for line in moved:
        session.progress.note(f"Moved {line}")
    old_repairs = previous.lock.repairs if previous else ()
    return Locked(plan, tuple(moved), tuple(each for each in current.lock.repairs if each not in old_repairs))


def _write(session: Session, plan: Plan, current: Stored, previous: Stored | None) -> None:
    folder = locations.outputs(plan.profile.name)
    had_lock = (folder / lock_file.NAME).exists()
    update = None
    if generated.needs_update(plan):
        update = generated.Update(plan, had_lock, _plan_of(plan.profile, previous))
    own_wheels.keep(session, plan, previous.lock if previous else None, folder)
    # The lock goes first: until it is replaced, the old files.tar may be the only copy of its payload.
    if current != previous or not had_lock:
        files.write(folder / lock_file.NAME, current.text.encode())
        generated.write_git_settings(folder)
    if previous:
        own_wheels.drop_unused(previous.lock, current.lock, folder)
    if update:
        update.apply(session.progress)


def _plan_of(profile: Profile, found: Stored | None) -> Plan | None:
    """None too where its payload is gone."""
    with suppress(EnvbuildError):
        return make_plan(profile, *found) if found else None
    return None


def with_plan(
    session: Session,
    locked: bool,
    work: Callable[[Plan], T],
    upgrade: Upgrade = _NOTHING,
    prove: Prove | None = None,
) -> tuple[Locked, T]:
    """Does work that fetches the lock's files. If mirrors have dropped one, the OS is pinned anew."""
    first = None
    try:
        first = ensure(session, locked, upgrade, prove)
        return first, work(first.plan)
    except DebGoneError as gone:
        if locked:
            raise
        session.progress.note(f"{gone.deb.file} is on no source, so the OS packages are pinned anew")
    second = ensure(session, False, replace(upgrade, system=True), prove)
    if first:
        second = Locked(second.plan, first.moved + second.moved, first.repaired + second.repaired)
    return second, work(second.plan)


def current_lock(session: Session, locked: bool) -> Stored:
    """For work with no image. A lock that is current, and all on indexes, needs no `./images`."""
    profile = session.profile
    found = stored(profile)
    if found is None or found.lock.changed_inputs(profile) or found.lock.own_wheels:
        ensure(session, locked)
        found = stored(profile)
    assert found
    return found


def _exclusive(session: Session) -> AbstractContextManager[None]:
    folder = locations.outputs(session.profile.name)
    return session.cache.exclusive(files.fingerprint(str(folder.resolve())))


def _updated(session: Session, previous: Stored | None, upgrade: Upgrade) -> Stored:
    """A lock in which nothing moves keeps its text, and so its format and its image."""
    if previous and not (upgrade or previous.lock.changed_inputs(session.profile)):
        return previous
    from envbuild.resolve.update import update

    generated.refuse_edited(locations.outputs(session.profile.name))
    lock = update(session, previous.lock if previous else None, upgrade)
    return previous if previous and lock == previous.lock else Stored(lock, lock_file.dumps(lock))


def _require_current(profile: Profile, found: Stored | None) -> Stored:
    fix = f"Run `envbuild lock {profile.name}`."
    if not found:
        raise EnvbuildError(f"{profile.name} has no lock.", fix)
    if changed := found.lock.changed_inputs(profile):
        raise EnvbuildError(f"The lock of {profile.name} is stale: {', '.join(changed)} changed.", fix)
    return found


def _known_names(profile: Profile, names: Collection[str]) -> set[str]:
    """The names as the lock spells them. Debian's keep their dots."""
    found = stored(profile) if names else None
    if not found:
        return set()
    known = found.lock.upgradable
    spelled = {name if name in known else str(canonicalize_name(name)) for name in names}
    if unknown := sorted(spelled - known):
        name = unknown[0]
        raise UsageError(f"The lock of {profile.name} has no package {name!r}.", suggest(name, known))
    return spelled
