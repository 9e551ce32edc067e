"""Wheels that no index has. They are kept beside the lock, in `images/NAME/python`."""

import filecmp
from pathlib import Path

from envbuild.base import files
from envbuild.base.errors import EnvbuildError
from envbuild.image.plan import Plan
from envbuild.model.lock import Lock
from envbuild.model.session import Session


def take_in(session: Session, lock: Lock, folder: Path) -> None:
    """Wheels beside the lock, or named by the profile, go into the cache as if they had been downloaded."""
    found = {path.name: path for path in folder.glob("python/*/*.whl")}
    given = {wheel.sha256: wheel.path for wheel in session.profile.wheels}
    for wheel in lock.wheels:
        path = given.get(wheel.sha256) or found.get(wheel.file)
        if path and not session.cache.file(wheel.sha256).exists():
            from envbuild.net.packages.fetcher import Fetcher

            with Fetcher(session.cache) as fetcher:
                fetcher.fetch(wheel, source=path.absolute().as_uri())


def keep(session: Session, plan: Plan, folder: Path) -> None:
    own = plan.lock.own_wheels
    for path, wheel in plan.context_downloads.items():
        if wheel not in own:
            continue
        cached, kept = session.cache.file(wheel.sha256), folder / path
        if not cached.exists():
            fix = f"Restore it, or build it again: envbuild lock {plan.profile.name} -P {wheel.name}"
            raise EnvbuildError(f"{kept} is missing, and no index has it.", fix)
        if not (kept.exists() and filecmp.cmp(cached, kept)):
            files.copy(cached, kept)


def drop_unused(previous: Lock, current: Lock, folder: Path) -> None:
    for name in {wheel.file for wheel in previous.own_wheels} - {wheel.file for wheel in current.own_wheels}:
        for copy in folder.glob(f"python/*/{name}"):
            copy.unlink()
