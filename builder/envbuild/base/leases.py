"""Which cache entries running commands are using, so that pruning can leave exactly those."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Windows builds no images, and itself refuses to move a file that is in use.
_WINDOWS = sys.platform == "win32"
if not _WINDOWS:
    import fcntl


class Lease:
    """A file that lists one command's entries. It is locked for as long as the command's process lives."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._path = root / "leases" / os.urandom(8).hex()
        self._names: set[str] = set()
        self._fd: int | None = None
        self._mutex = threading.Lock()

    def add(self, name: str) -> None:
        """Call this before looking for the entry. From then on it cannot be pruned."""
        if _WINDOWS or name in self._names:
            return
        # A cache that cannot be written cannot be pruned either, and a full disk shows itself soon.
        with self._mutex, suppress(OSError), _gate(self._root, fcntl.LOCK_SH):
            if self._fd is None:
                self._fd = os.open(self._path, os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o666)
                fcntl.flock(self._fd, fcntl.LOCK_EX)
            os.write(self._fd, f"{name}\n".encode())
            self._names.add(name)

    def close(self) -> None:
        with self._mutex:
            if self._fd is not None:
                self._path.unlink(missing_ok=True)
                os.close(self._fd)
                self._fd = None


@contextmanager
def in_use(root: Path) -> Iterator[set[str]]:
    """Every leased entry. No command can lease another until the block ends."""
    if _WINDOWS:
        yield set()
        return
    with _gate(root, fcntl.LOCK_EX):
        names: set[str] = set()
        for path in (root / "leases").glob("[0-9a-f]" * 16):
            with suppress(FileNotFoundError), path.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    path.unlink()  # Its command was killed.
                except BlockingIOError:
                    names.update(file.read().splitlines())
        yield names


@contextmanager
def _gate(root: Path, mode: int) -> Iterator[None]:
    (root / "leases").mkdir(parents=True, exist_ok=True)
    with (root / "leases.lock").open("a+") as file:
        fcntl.flock(file, mode)
        yield
