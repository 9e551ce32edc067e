"""Telling whether an unpacked folder has lost files, as to a cluster's purge of scratch, and mending it.

Removing a file changes the time of its folder. So all folders get one time, and keep it while whole.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from envbuild.base.cache import Cache

_SECONDS_BACK = 2
"""So that a change at once gives another time, even where times are coarse."""
_LINKS_OF_A_LEAF = 2


def is_whole(folder: Path) -> bool:
    try:
        times = {status.st_mtime_ns for _, status in _folders(str(folder))}
    except OSError:
        return False
    return len(times) == 1


def publish(cache: Cache, draft: Path, final: Path) -> None:
    """Into a folder that is there, only what it lacks is moved, since a job may be running from it."""
    moment = _seal(draft)
    cache.publish(draft, final)
    if not draft.exists():
        os.utime(final, (moment, moment))  # On some file systems, moving a folder changes its time.
    elif not is_whole(final):
        with cache.exclusive(f"mending-{final.name}"):
            _move_missing(draft, final)
            _seal(final)


def _seal(folder: Path) -> int:
    moment = int(time.time()) - _SECONDS_BACK
    for path, _ in _folders(str(folder)):
        with suppress(PermissionError):  # Another user's, in a shared cache
            os.utime(path, (moment, moment))
    return moment


def _move_missing(source: Path, target: Path) -> None:
    for path in list(source.iterdir()):
        place = target / path.name
        if not os.path.lexists(place):
            path.rename(place)
        elif path.is_dir() and not (path.is_symlink() or place.is_symlink()):
            _move_missing(path, place)


def _folders(top: str) -> Iterator[tuple[str, os.stat_result]]:
    waiting = [top]
    while waiting:
        path = waiting.pop()
        status = os.lstat(path)
        yield path, status
        # Most file systems count a folder's subfolders among its links, which spares most listings.
        if status.st_nlink != _LINKS_OF_A_LEAF:
            with os.scandir(path) as items:
                waiting += [item.path for item in items if item.is_dir(follow_symlinks=False)]
