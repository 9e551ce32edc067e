"""Writing what an install changed in a copy of the base as a layer.

It is given two such installs. Keys, ids and caches in which they differ stay out. Any other difference
means that the layer would not be the same each time, and is refused.
"""

import filecmp
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from envbuild.base.errors import EnvbuildError
from envbuild.base.files import chunks
from envbuild.image.native.bytecode import Bytecode
from envbuild.image.native.scripts import Installed
from envbuild.oci.tar import DIRECTORY, FILE, SYMLINK, Entry
from envbuild.oci.writer import LayerWriter

# Logs, and caches that hold this machine's inodes and times. Bytecode is compiled anew.
_OF_THE_RUN = re.compile(
    r"var/(log|tmp|cache/apt|cache/ldconfig)/.*|var/(cache/debconf|lib/dpkg)/.*-old|.*\.pyc"
    r"|root/\..*|etc/(machine-id|hostid)|var/lib/(dbus/machine-id|systemd/random-seed)"
)
_MADE_AT_RANDOM = re.compile(r"^var/cache/|key|\.(pem|crt)$|secret|seed|uuid|[-_.]id$|initiatorname")
_KINDS = {stat.S_IFDIR: DIRECTORY, stat.S_IFREG: FILE, stat.S_IFLNK: SYMLINK}


def write_changes(
    base: Path, first: Installed, second: Installed, writer: LayerWriter, bytecode: Bytecode
) -> None:
    for installed in (first, second):
        _sort_git_settings(installed.root / "etc/gitconfig")
    for path in sorted({*_paths(first.root), *_paths(second.root)}, key=lambda path: path.split("/")):
        entry = _entry(first, path)
        is_folder = entry is not None and entry.kind == DIRECTORY
        if not is_folder and (_OF_THE_RUN.fullmatch(path) or _is_untouched(base / path, first.root / path)):
            continue
        if entry != _entry(second, path) or not _has_same_content(first.root / path, second.root / path):
            _require_dispensable(path)
        elif entry and is_folder:
            _write_folder(entry, base, first, writer)
        elif entry and entry.kind == SYMLINK:
            writer.add(entry)
        elif entry:
            with (first.root / path).open("rb") as file:
                writer.add(entry, chunks(file))
            if "/python3" in path and Bytecode.wants(path, entry.size):
                bytecode.add(path, (first.root / path).read_bytes())


def _require_dispensable(path: str) -> None:
    if not (_MADE_AT_RANDOM.search(path) or _OF_THE_RUN.fullmatch(path)):
        cause = f"The scripts of the profile's Debian packages write /{path} differently each time."
        raise EnvbuildError(cause, "Use --builder docker, whose digests need not repeat.")


def _sort_git_settings(path: Path) -> None:
    """git-lfs writes its own in a random order. Lines for one key keep theirs, which matters."""
    if path.is_file() and not path.is_symlink():
        sections = [
            section.splitlines(keepends=True) for section in re.split(rb"(?m)^(?=\[)", path.read_bytes())
        ]
        ordered = (
            lines[:1] + sorted(lines[1:], key=lambda line: line.partition(b"=")[0]) for lines in sections
        )
        path.write_bytes(b"".join(map(b"".join, ordered)))


def _has_same_content(one: Path, other: Path) -> bool:
    return one.is_symlink() or not one.is_file() or filecmp.cmp(one, other, shallow=False)


def _write_folder(entry: Entry, base: Path, installed: Installed, writer: LayerWriter) -> None:
    """The base's copy has lost the owners and special modes of its folders, so those are left as they are."""
    before = base / entry.path
    if not before.is_dir() or before.is_symlink():
        writer.add(entry)
        return
    for name in sorted(set(os.listdir(before)) - set(os.listdir(installed.root / entry.path))):
        if not name.endswith(".pyc"):
            writer.remove(f"{entry.path}/{name}")


def _paths(root: Path, folder: str = "") -> Iterator[str]:
    for name in sorted(os.listdir(root / folder)):
        yield folder + name
        if stat.S_ISDIR((root / folder / name).lstat().st_mode):
            yield from _paths(root, f"{folder}{name}/")


def _entry(installed: Installed, path: str) -> Entry | None:
    """None for what is not there, and for a socket or a pipe."""
    place = installed.root / path
    status = place.lstat() if os.path.lexists(place) else None
    kind = _KINDS.get(stat.S_IFMT(status.st_mode)) if status else None
    if not (status and kind):
        return None
    size = status.st_size if kind == FILE else 0
    target = os.readlink(place) if kind == SYMLINK else ""
    return Entry(path, kind, stat.S_IMODE(status.st_mode), size, target, *installed.owners.get(path, (0, 0)))


def _is_untouched(original: Path, copy: Path) -> bool:
    if not os.path.lexists(original):
        return False
    before, after = original.lstat(), copy.lstat()
    return all(getattr(before, key) == getattr(after, key) for key in ("st_mode", "st_size", "st_mtime_ns"))
