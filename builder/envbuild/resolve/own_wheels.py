"""Wheels that no index has.

Local and built ones are kept beside the lock, in `images/NAME/python`. One that has an address is not.
"""

import filecmp
from pathlib import Path

from envbuild.base import files
from envbuild.base.errors import EnvbuildError, UsageError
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


def complete(session: Session, plan: Plan, folder: Path) -> None:
    """Afterwards the cache has them all."""
    fetched = _fetched(plan.lock)
    for path, wheel in _places(plan).items():
        if session.cache.file(wheel.sha256).exists():
            continue
        if wheel.name not in fetched:
            fix = f"Restore it, or build it again: envbuild lock {plan.profile.name} -P {wheel.name}"
            raise EnvbuildError(f"{folder / path} is missing, and no index has it.", fix)
        from envbuild.resolve.sources.fetched import fetch_again

        fetch_again(session, wheel, fetched[wheel.name])


def keep(session: Session, plan: Plan, previous: Lock | None, folder: Path) -> None:
    """Afterwards the folder has those that cannot be fetched again."""
    places, fetched = _places(plan), _fetched(plan.lock)
    absent = [path for path, wheel in places.items() if wheel.name in fetched]
    copies = {folder / path: session.cache.file(places[path].sha256) for path in places if path not in absent}
    copies = {
        kept: cached for kept, cached in copies.items() if not (kept.exists() and filecmp.cmp(cached, kept))
    }
    # One that the old lock names is envbuild's, even if it is damaged.
    named = {wheel.file for wheel in _kept(previous)} if previous else set()
    notice = folder / _NOTICE
    foreign = [kept for kept in copies if kept.exists() and kept.name not in named]
    foreign += [notice] if absent and notice.exists() and not _is_notice(notice) else []
    if foreign:
        raise UsageError(
            f"envbuild did not write {foreign[0]}, and would replace it.", "Move it or delete it."
        )
    for kept, cached in copies.items():
        files.copy(cached, kept)
    if absent:
        files.write(notice, _notice(plan.profile.name, absent).encode())
    elif _is_notice(notice):
        notice.unlink()


def drop_unused(previous: Lock, current: Lock, folder: Path) -> None:
    needed = {wheel.file for wheel in _kept(current)}
    for wheel in _kept(previous):
        for copy in folder.glob(f"python/*/{wheel.file}") if wheel.file not in needed else ():
            if files.sha256_of(copy) == wheel.sha256:
                copy.unlink()


def _places(plan: Plan) -> dict[str, Wheel]:
    own = plan.lock.own_wheels
    return {
        path: file for path, file in plan.context_downloads.items() if isinstance(file, Wheel) and file in own
    }


def _is_notice(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(MARK.encode())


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
