"""Writing tar entries to a folder, without ever following a link out of it."""

import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from envbuild.oci.tar import DIRECTORY, FILE, HARDLINK, SYMLINK, WHITEOUT, Entry, UnsafePathError

_OPAQUE = ".wh..wh..opq"
_MAX_LINKS = 40


class Tree:
    """A folder that starts empty. Whoever unpacks owns the files, so no set-id bit is kept."""

    def __init__(self, root: Path) -> None:
        self.root = root
        root.mkdir()
        root.chmod(0o755)
        self._prefix = f"{root}/"
        self._kinds = {"": DIRECTORY}

    def add(self, entry: Entry, content: Iterable[bytes] = ()) -> None:
        path = self._prefix + entry.path
        if entry.kind == HARDLINK:
            if self._kinds.get(entry.target) != FILE or entry.target == entry.path:
                raise UnsafePathError(entry.target)
            self.link(self._prefix + entry.target, entry.path)
        elif not self._clear(entry.path, entry.kind):
            return
        elif entry.kind == DIRECTORY:
            os.mkdir(path)
            os.chmod(path, entry.mode & 0o755 | 0o700)
        elif entry.kind == SYMLINK:
            os.symlink(entry.target, path)
        else:
            with open(path, "xb") as file:
                os.fchmod(file.fileno(), entry.mode & 0o755 | 0o600)
                for chunk in content:
                    file.write(chunk)

    def link(self, source: str, path: str) -> None:
        """Adds an existing file without using space for it, if the file system allows."""
        self._clear(path, FILE)
        try:
            os.link(source, self._prefix + path)
        except OSError:
            shutil.copy(source, self._prefix + path)

    def overlay(self, layer: Path, below: str = "") -> None:
        """Puts an unpacked layer on top."""
        with os.scandir(f"{layer}/{below}") as found:
            items = sorted(found, key=lambda item: not item.name.startswith(WHITEOUT))
        for item in items:
            path = below + item.name
            if item.name == _OPAQUE:
                for name in os.listdir(self._prefix + below):
                    self._remove(below + name)
            elif item.name.startswith(WHITEOUT):
                self._remove(below + item.name.removeprefix(WHITEOUT))
            elif item.is_symlink():
                self.add(Entry(path, SYMLINK, target=os.readlink(item)))
            elif item.is_dir():
                self.add(Entry(path, DIRECTORY, item.stat().st_mode))
                self.overlay(layer, f"{path}/")
            else:
                self.link(item.path, path)

    def _clear(self, path: str, kind: bytes) -> bool:
        """Makes room for an entry, under real folders only. False if it is a folder that exists."""
        parent = path.rpartition("/")[0]
        if parent not in self._kinds:
            self.add(Entry(parent, DIRECTORY, 0o755))
        elif self._kinds[parent] != DIRECTORY:
            raise UnsafePathError(path)
        if kind == self._kinds.get(path) == DIRECTORY:
            return False
        self._remove(path)
        self._kinds[path] = kind
        return True

    def _remove(self, path: str) -> None:
        kind = self._kinds.pop(path, None) if path else None
        if kind == DIRECTORY:
            for name in os.listdir(self._prefix + path):
                self._remove(f"{path}/{name}")
            os.rmdir(self._prefix + path)
        elif kind:
            os.unlink(self._prefix + path)


def follow(path: str, link_at: Callable[[str], str | None]) -> str:
    """The path from the image's root, with every link followed as it would be in there."""
    done: list[str] = []
    rest = path.split("/")[::-1]
    followed = 0
    while rest:
        name = rest.pop()
        if name == ".." and done:
            done.pop()
        elif name == ".." or followed > _MAX_LINKS:
            raise UnsafePathError(path)
        elif name not in ("", "."):
            target = link_at("/".join([*done, name]))
            if target is None:
                done.append(name)
                continue
            if target.startswith("/"):
                done.clear()
            followed += 1
            rest += target.split("/")[::-1]
    return "/".join(done)


def follow_in(root: Path, path: str) -> str:
    return follow(path, lambda step: os.readlink(root / step) if os.path.islink(root / step) else None)
