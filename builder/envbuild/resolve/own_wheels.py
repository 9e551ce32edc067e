"""Wheels that no index has.

Local and built ones are kept beside the lock, in `images/NAME/python`. One that has an address is not.
"""

import filecmp
from pathlib import Path

from envbuild.base import files
from envbuild.base.errors import EnvbuildError
from envbuild.image.plan import Plan
from envbuild.model.lock import Lock
from envbuild.model.lock_file import MARK
from envbuild.model.origin import FETCHED, Origin
from envbuild.model.session import Session
from envbuild.model.wheel import Wheel

_NOTICE = "python/MISSING.txt"


def take_in(session: Session, lock: Lock, folder: Path) -> None:
    """Wheels beside the lock, or named by the profile, go into the cache as if they had been downloaded."""
    found = {path.name: path for path in folder.glob("python/*/*.whl")}
    given = {wheel.sha256: wheel.path for wheel in session.profile.wheels}
    for wheel in _kept(lock):
        path = given.get(wheel.sha256) or found.get(wheel.file)
        if path and not session.cache.file(wheel.sha256).exists():
            from envbuild.net.packages.fetcher import Fetcher

            with Fetcher(session.cache) as fetcher:
                fetcher.fetch(wheel, source=path.absolute().as_uri())


def keep(session: Session, plan: Plan, folder: Path) -> None:
    """Afterwards the cache has them all, and the folder has those that cannot be fetched again."""
    own, fetched = plan.lock.own_wheels, _fetched(plan.lock)
    absent = []
    for path, wheel in plan.context_downloads.items():
        if wheel not in own:
            continue
        cached, kept = session.cache.file(wheel.sha256), folder / path
        if wheel.name in fetched:
            absent.append(path)
            if not cached.exists():
                from envbuild.resolve.sources.fetched import fetch_again

                fetch_again(session, wheel, fetched[wheel.name])
        elif not cached.exists():
            fix = f"Restore it, or build it again: envbuild lock {plan.profile.name} -P {wheel.name}"
            raise EnvbuildError(f"{kept} is missing, and no index has it.", fix)
        elif not (kept.exists() and filecmp.cmp(cached, kept)):
            files.copy(cached, kept)
    if absent:
        files.write(folder / _NOTICE, _notice(plan.profile.name, absent).encode())
    else:
        (folder / _NOTICE).unlink(missing_ok=True)


def drop_unused(previous: Lock, current: Lock, folder: Path) -> None:
    for name in {wheel.file for wheel in _kept(previous)} - {wheel.file for wheel in _kept(current)}:
        for copy in folder.glob(f"python/*/{name}"):
            copy.unlink()


def _kept(lock: Lock) -> list[Wheel]:
    fetched = _fetched(lock)
    return [wheel for wheel in lock.own_wheels if wheel.name not in fetched]


def _fetched(lock: Lock) -> dict[str, Origin]:
    return {origin.name: origin for origin in lock.origins if origin.wheel == FETCHED}


def _notice(profile: str, paths: list[str]) -> str:
    lines = [
        f"{MARK}. No index has these wheels, and they are not kept here:",
        "",
        *(f"    {path}" for path in paths),
        "",
        f"`envbuild build {profile} --builder docker` fetches them. For a plain `docker build`, run",
        f"`envbuild export {profile}`, and copy them from its wheels folder to those paths.",
    ]
    return "\n".join(lines) + "\n"
