"""Writing a layer, with zip members spliced in as they are.

A gzip file may have many members, and a member is a deflate stream with its CRC-32 and size, which
is just what a zip holds for each file. So only tar headers and generated files are compressed here.
"""

import hashlib
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from isal import isal_zlib
from zlib_ng import zlib_ng

from envbuild.base import cancellation
from envbuild.base.files import CHUNK
from envbuild.oci import tar
from envbuild.oci.pieces import drain
from envbuild.oci.reading import InflateError
from envbuild.oci.recipe import RecipeWriter, read_range
from envbuild.oci.tar import DIRECTORY, FILE, SYMLINK, Entry, UnsafePathError
from envbuild.oci.tree import Tree

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_LEVEL = 2


class CorruptMemberError(Exception):
    """A zip member does not inflate to what its directory entry says."""


class Deflated(NamedTuple):
    """A raw deflate stream inside a cached file."""

    file: BinaryIO
    sha256: str
    offset: int
    length: int
    crc: int


class LayerWriter:
    """Gives the blob, both digests and, if asked, the unpacked files, all from one pass.

    Docker refuses a layer that has a path twice, so only the first entry for a path is kept.
    """

    def __init__(self, recipe: RecipeWriter, tree: Tree | None) -> None:
        self.tree = tree
        self.owner = 0
        """The user and group of what is added by path, and of the folders that this implies."""
        self.diff_hash = hashlib.sha256()
        self._recipe = recipe
        self._plain = bytearray()
        self._trailer = b""
        self._kinds = {"": DIRECTORY}

    def file(self, path: str, data: bytes, mode: int = 0o644) -> None:
        self.add(self.entry(path, FILE, mode, len(data)), (data,))

    def directory(self, path: str, mode: int = 0o755) -> None:
        self.add(self.entry(path, DIRECTORY, mode))

    def symlink(self, path: str, target: str) -> None:
        self.add(self.entry(path, SYMLINK, 0o777, target=target))

    def remove(self, path: str) -> None:
        """From the layers below."""
        folder, _, name = path.rpartition("/")
        self.directory(folder)
        marker = self.entry(f"{folder}/{tar.WHITEOUT}{name}", FILE, 0o644)
        self._write(tar.header(marker))
        self._finish(marker, iter(()))

    def entry(self, path: str, kind: bytes, mode: int, size: int = 0, target: str = "") -> Entry:
        return Entry(path, kind, mode, size, target, self.owner, self.owner)

    def has(self, path: str) -> bool:
        return path in self._kinds

    def add(self, entry: Entry, content: Iterable[bytes] = ()) -> None:
        if self._begin(entry):
            self._finish(entry, map(self._write, content))

    def splice(self, entry: Entry, member: Deflated, copy: list[bytes] | None = None) -> None:
        """Adds a file by reference. Its content is also appended to `copy`, if there is one."""
        if not self._begin(entry):
            return
        self._recipe.write(self._flush() + _GZIP_HEADER, member.sha256, member.offset, member.length)
        self._trailer = _gzip_trailer(member.crc, entry.size)
        self._finish(entry, self._inflate(member, entry.size, copy))

    def close(self) -> None:
        self._write(tar.END)
        self._recipe.write(self._flush())

    def _begin(self, entry: Entry) -> bool:
        """Writes the header, after those of any missing folders. False for a path seen before."""
        parent, _, name = entry.path.rpartition("/")
        if tar.inside(entry.path) != entry.path or name.startswith(tar.WHITEOUT):
            raise UnsafePathError(entry.path)
        if parent not in self._kinds:
            self.directory(parent)
        before = self._kinds.get(entry.path)
        clashes = before is not None and (before == DIRECTORY) != (entry.kind == DIRECTORY)
        if clashes or self._kinds[parent] != DIRECTORY:
            raise UnsafePathError(entry.path)
        if before:
            return False
        self._kinds[entry.path] = entry.kind
        self._write(tar.header(entry))
        return True

    def _finish(self, entry: Entry, content: Iterator[bytes]) -> None:
        if self.tree:
            self.tree.add(entry, content)
        drain(content)
        self._write(tar.padding(entry.size))

    def _write(self, data: bytes) -> bytes:
        self.diff_hash.update(data)
        self._plain += data
        if len(self._plain) >= CHUNK:
            self._recipe.write(self._flush())
        return data

    def _flush(self) -> bytes:
        """Ends the last spliced member, and makes one member of the plain bytes since."""
        cancellation.check()
        plain, self._plain = self._plain, bytearray()
        ended, self._trailer = self._trailer, b""
        deflated = zlib_ng.compress(plain, _LEVEL, -15)
        return b"".join((ended, _GZIP_HEADER, deflated, _gzip_trailer(zlib_ng.crc32(plain), len(plain))))

    def _inflate(self, member: Deflated, size: int, copy: list[bytes] | None) -> Iterator[bytes]:
        inflater = isal_zlib.decompressobj(-15)
        crc = 0
        try:
            for compressed in read_range(member.file, member.offset, member.length, CHUNK // 4):
                cancellation.check()
                self._recipe.count(compressed)
                while data := inflater.decompress(compressed, CHUNK):
                    size -= len(data)
                    if size < 0:
                        raise CorruptMemberError("it is larger than it says")
                    crc = zlib_ng.crc32(data, crc)
                    self.diff_hash.update(data)
                    if copy is not None:
                        copy.append(data)
                    yield data
                    if inflater.eof:
                        break
                    compressed = inflater.unconsumed_tail
        except InflateError as error:
            raise CorruptMemberError(str(error)) from None
        if size or crc != member.crc or not inflater.eof or inflater.unused_data:
            raise CorruptMemberError("its size or checksum is wrong")


def _gzip_trailer(crc: int, size: int) -> bytes:
    return struct.pack("<II", crc, size & 0xFFFFFFFF)
