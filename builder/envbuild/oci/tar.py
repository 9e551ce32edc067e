"""Tar entries and their headers."""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from envbuild.base.errors import EnvbuildError
from envbuild.oci.model import EPOCH

FILE, HARDLINK, SYMLINK, DIRECTORY = b"0", b"1", b"2", b"5"
WHITEOUT = ".wh."
"""A file whose name starts so deletes its namesake from the layers below."""
END = bytes(1024)

_USTAR = struct.Struct("100s8s8s8s12s12s8sc100s8s80x155s12x")


class UnsafePathError(EnvbuildError):
    """An archive would write outside its root."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{path!r} would be written outside its root.", "Do not use that package.")


class Entry(NamedTuple):
    path: str
    kind: bytes = FILE
    mode: int = 0o644
    size: int = 0
    target: str = ""
    uid: int = 0
    gid: int = 0


def inside(path: str) -> str:
    """The path in its plain form. One that is absolute or climbs is refused."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts or "\0" in path:
        raise UnsafePathError(path)
    return "/".join(parts)


def padding(size: int) -> bytes:
    return bytes(-size % 512)


def member(entry: Entry, content: Iterable[bytes]) -> Iterator[bytes]:
    """No piece is empty, which would end a chunked HTTP body."""
    yield header(entry)
    yield from filter(None, chain(content, [padding(entry.size)]))


def header(entry: Entry) -> bytes:
    """ustar where the entry fits, which is several times quicker than `tarfile`, else PAX."""
    path = entry.path + "/" if entry.kind == DIRECTORY else entry.path
    cut = path.find("/", len(path) - 101, -1) if len(path) > 100 else -1
    prefix, name = path[: max(cut, 0)], path[cut + 1 :]
    fits = len(name) <= 100 and len(prefix) <= 155 and len(entry.target) <= 100 and entry.size < 8**11
    if not (fits and path.isascii() and entry.target.isascii() and max(entry.uid, entry.gid) < 8**7):
        return _pax_header(entry)
    block = _USTAR.pack(
        *(name.encode(), b"%07o" % entry.mode, b"%07o" % entry.uid, b"%07o" % entry.gid),
        *(b"%011o" % entry.size, b"%011o" % EPOCH, b" " * 8, entry.kind, entry.target.encode()),
        *(b"ustar\x0000", prefix.encode()),
    )
    return b"%s%06o\0 %s" % (block[:148], sum(block), block[156:])


def _pax_header(entry: Entry) -> bytes:
    import tarfile

    info = tarfile.TarInfo(entry.path)
    info.type, info.mode, info.size, info.linkname = entry.kind, entry.mode, entry.size, entry.target
    info.uid, info.gid, info.mtime = entry.uid, entry.gid, EPOCH
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
