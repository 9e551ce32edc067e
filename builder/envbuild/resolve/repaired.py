"""Carrying a lock's repairs over to the next lock."""

from envbuild.model.lock import Lock, Upgrade
from envbuild.model.session import Session
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.wheels import lock_wheels


def lock_repaired(
    session: Session, fetcher: Fetcher, bare: Lock, previous: Lock | None, upgrade: Upgrade
) -> Lock:
    start = None if upgrade.python else previous
    return lock_wheels(session, fetcher, bare, start, upgrade.packages)
