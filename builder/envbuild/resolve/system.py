"""Locking the Debian packages of an image, and a Python that is not among them."""

from collections.abc import Collection
from itertools import chain

from envbuild.base.progress import Progress
from envbuild.model.conda_package import CondaPackage
from envbuild.model.lock import PYTHON_NAME, Deb, Lock, Upgrade
from envbuild.model.lock_file import shipped_locks
from envbuild.model.profile import Profile
from envbuild.model.repair import SYSTEM, Repair, requirements
from envbuild.model.session import Session
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.apt import Apt, open_apt

Debs = tuple[Deb, ...]


def lock_system(
    profile: Profile,
    previous: Lock | None,
    upgrade: Upgrade,
    fetcher: Fetcher,
    progress: Progress,
    repairs: Collection[Repair] = (),
) -> tuple[Debs, Debs]:
    """The base that all profiles of this release share, and what the profile's `apt` and repairs add to it.

    A first lock starts from the base of a shipped one, so that the images share that layer.
    """
    repaired = requirements(repairs, SYSTEM)
    wanted = [*profile.apt, *repaired]
    apt = open_apt(profile, fetcher, progress)
    candidates = chain([previous] if previous else [], shipped_locks())
    start = next(
        (lock for lock in candidates if lock.has_base_for(profile.release, profile.hardware.arch)), None
    )
    old = _by_name(start.debs) if start else {}
    named = sorted((old.keys() & upgrade.packages) - start.packages.keys()) if start else []
    if start is None or upgrade.system:
        base = apt.install(profile.release.base_packages)
        both = apt.install([*profile.release.base_packages, *wanted]) if wanted else base
    elif (
        "apt" not in start.changed_inputs(profile)
        and not named
        and repaired == requirements(start.repairs, SYSTEM)
    ):
        return start.base, start.extras
    else:
        base = _by_name(start.base)
        both = _add(apt, wanted, named, base, _by_name(start.extras) if start is previous else {})

    # An unchanged file keeps its entry, and so the day it was seen.
    debs = [
        old[name] if name in old and old[name].sha256 == deb.sha256 else deb
        for name, deb in sorted(both.items())
    ]
    return tuple(deb for deb in debs if deb.name in base), tuple(deb for deb in debs if deb.name not in base)


def lock_interpreter(session: Session, previous: Lock | None, upgrade: Upgrade) -> tuple[CondaPackage, ...]:
    """conda-forge's Python, if the profile needs it. Pinning Debian's packages anew does not move it."""
    profile = session.profile
    if profile.base or profile.python == profile.release.python:
        return ()
    is_moving = upgrade.python or PYTHON_NAME in upgrade.packages
    fits = previous and {"python", "arch"}.isdisjoint(previous.changed_inputs(profile))
    if previous and previous.interpreter and fits and not is_moving:
        return previous.interpreter
    from envbuild.net.conda.solving import solve_python

    session.progress.note(f"Finding Python {profile.python} on conda-forge")
    return solve_python(profile.python, profile.hardware.arch, session.cache)


def _add(
    apt: Apt, wanted: Collection[str], upgrades: list[str], base: dict[str, Deb], old_extras: dict[str, Deb]
) -> dict[str, Deb]:
    """The base with `wanted` on top. Extras that are still needed keep their versions."""
    names = [*(name for name in wanted if name not in base), *(name for name in upgrades if name in base)]
    if not names:
        return base
    fresh = apt.install(names, list(base.values()))
    kept = {name: deb for name, deb in old_extras.items() if name in fresh and name not in upgrades}
    if all(fresh[name].sha256 == deb.sha256 for name, deb in kept.items()):
        return base | fresh
    return base | kept | apt.install([n for n in names if n not in kept], [*base.values(), *kept.values()])


def _by_name(debs: Debs) -> dict[str, Deb]:
    return {deb.name: deb for deb in debs}
