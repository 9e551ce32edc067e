"""The cache folder. Entries are named by content, made aside and renamed into place."""

import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from envbuild.base import cancellation, locations
from envbuild.base.leases import Lease

if TYPE_CHECKING:
    from filelock import BaseFileLock

_SCRATCH = re.compile(r"tmp[a-z0-9_]{8}")


class Cache:
    """One command's use of the cache. Leaving the `with` block removes its scratch files."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = root or locations.cache_root()
        self._cleanup = ExitStack()
        self._lease = Lease(self.root)
        self._cleanup.callback(self._lease.close)
        self._scratch: Path | None = None
        self._mutex = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def entry(self, kind: str, name: str) -> Path:
        """Where an entry is, or would be. Pruning leaves it alone until the `with` block ends."""
        path = f"{kind}/{name.removeprefix('sha256:')}"
        self._lease.add(path)
        return self.root / path

    def file(self, sha256: str) -> Path:
        """A wheel, Debian package or blob whose hash has been checked."""
        return self.entry("files", sha256)

    def publish(self, draft: Path, final: Path) -> None:
        """Moves a finished file or folder into place. If another run was first, its copy is as good."""
        final.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.replace(final)
        except OSError:
            if not final.is_dir():
                raise

    @contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        """Keeps other threads and processes from making the same entry. Dies with its process."""
        lock = _lock(self.root / "locks" / name.removeprefix("sha256:"))
        while not _acquire(lock, wait=0.2):
            cancellation.check()
        try:
            yield
        finally:
            lock.release()

    def scratch(self) -> Path:
        """A new private folder on the cache's file system."""
        with self._mutex:
            cancellation.check()
            self._scratch = self._scratch or self._claim_scratch()
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _claim_scratch(self) -> Path:
        parent = self.root / "tmp"
        parent.mkdir(parents=True, exist_ok=True)
        with self.exclusive("tmp"):
            for folder in parent.iterdir():
                # A killed run no longer holds its lock. The user may keep things of their own here too.
                is_ours = _SCRATCH.fullmatch(folder.name) and os.path.isfile(folder / "alive")
                stale = _lock(folder / "alive")
                if is_ours and os.access(folder, os.W_OK) and _acquire(stale, wait=0):
                    stale.release()
                    shutil.rmtree(folder, ignore_errors=True)
            mine = Path(tempfile.mkdtemp(dir=parent))
            alive = _lock(mine / "alive")
            alive.acquire()
        self._cleanup.callback(alive.release)
        self._cleanup.callback(shutil.rmtree, mine, ignore_errors=True)
        return mine


def _lock(path: Path) -> "BaseFileLock":
    from filelock import FileLock

    return FileLock(path, thread_local=False)


def _acquire(lock: "BaseFileLock", wait: float) -> bool:
    from filelock import Timeout

    try:
        lock.acquire(timeout=wait, poll_interval=0.02)
    except Timeout:
        return False
    return True
