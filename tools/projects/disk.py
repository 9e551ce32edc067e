"""The folder for the tools' caches and the scratch copies, and keeping room on its disk."""

import fcntl
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from envbuild.base.errors import UsageError

_GB = 10**9
_KEEP_FREE = 15 * _GB


class Disk:
    def __init__(self, folder: Path, cleaners: Sequence[Callable[[], None]], most_gb: float | None) -> None:
        self._folder, self._cleaners, self._most_gb = folder, cleaners, most_gb
        self._marker = folder / ".projects-cache"
        folder.mkdir(parents=True, exist_ok=True)
        if not self._marker.exists() and any(folder.iterdir()):
            cause = f"{folder} holds other files, and the caches in it get emptied."
            raise UsageError(cause, "Give --cache a new folder.")
        self._marker.touch()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Makes room first if need be, once no other job, of this run or another, is using the caches."""
        with self._marker.open() as marker:
            if self._is_short():
                fcntl.flock(marker, fcntl.LOCK_EX)
                for clean in self._cleaners:
                    if self._is_short():
                        clean()
            fcntl.flock(marker, fcntl.LOCK_SH)
            yield

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """On the caches' disk, so that uv can link a venv's files."""
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=self._folder) as folder:
            yield Path(folder)

    def _is_short(self) -> bool:
        if shutil.disk_usage(self._folder).free < _KEEP_FREE:
            return True
        return self._most_gb is not None and self._used() > self._most_gb * _GB

    def _used(self) -> int:
        # du fails when another job removes a file under it, but still prints the total.
        done = subprocess.run(["du", "-sk", self._folder], capture_output=True, text=True)
        return int(done.stdout.split()[0]) * 1024
