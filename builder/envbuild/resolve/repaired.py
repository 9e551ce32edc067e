"""Carrying a lock's repairs over to the next lock, for as long as their reason lasts."""

from collections.abc import Callable
from dataclasses import replace

from envbuild.base.errors import UnsatisfiableError
from envbuild.model.lock import Lock, Upgrade
from envbuild.model.repair import SYSTEM, Repair
from envbuild.model.session import Session
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.system import lock_system
from envbuild.resolve.wheels import lock_wheels


def lock_repaired(
    session: Session, fetcher: Fetcher, bare: Lock, previous: Lock | None, upgrade: Upgrade
) -> Lock:
    """`bare` has the OS, with the Debian packages that the repairs of `previous` added."""
    start = None if upgrade.python else previous
    old = previous.repairs if previous else ()
    upgraded = [repair for repair in old if upgrade.python or _packages_of(repair) & set(upgrade.packages)]
    moving = {*upgrade.packages, *(repair.package for repair in upgraded)}

    def resolve(repairs: list[Repair], advice: bool = True) -> Lock:
        return lock_wheels(
            session, fetcher, replace(bare, repairs=tuple(repairs)), start, moving, advice=advice
        )

    kept = [repair for repair in old if repair not in upgraded]
    if kept:
        kept = _lasting(kept, resolve)
    lock = resolve(kept)
    if lock.base and any(repair.kind == SYSTEM and repair not in kept for repair in old):
        had = replace(lock, repairs=old)
        base, extras = lock_system(session.profile, had, Upgrade(), fetcher, session.progress, kept)
        lock = replace(lock, base=base, extras=extras)
    return lock


def _lasting(repairs: list[Repair], resolve: Callable[[list[Repair], bool], Lock]) -> list[Repair]:
    """Those that the profile still allows, and whose packages are locked as they were."""
    try:
        lock = resolve(repairs, False)
    except UnsatisfiableError:
        # A repair gives way to a new pin, so the pins are locked first, and then tell which.
        lock = resolve([replace(repair, limit="") for repair in repairs], True)
    releases = {f"{name}=={version}" for name, version in lock.packages.items()}
    return [
        repair
        for repair in repairs
        if repair.needed_by in (*releases, "")
        and (repair.kind == SYSTEM or f"{repair.package}=={repair.after}" in releases)
    ]


def _packages_of(repair: Repair) -> set[str]:
    return {repair.package, repair.needed_by.partition("==")[0]}
