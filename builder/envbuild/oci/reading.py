"""Reading a tar, or a gzipped one, that arrives in pieces."""

import io
import tarfile
from collections.abc import Iterable, Iterator
from typing import IO, cast

from isal import igzip, isal_zlib

from envbuild.base.files import chunks
from envbuild.oci.pieces import drain
from envbuild.oci.tar import DIRECTORY, FILE, HARDLINK, SYMLINK, Entry, inside

InflateError = cast(type[Exception], isal_zlib.error)
UNREADABLE = (InflateError, igzip.BadGzipFile, EOFError, tarfile.TarError, ValueError)


def inflated(pieces: Iterable[bytes]) -> Iterator[bytes]:
    return chunks(igzip.open(cast(IO[bytes], _Stream(pieces))))


def entries(pieces: Iterable[bytes]) -> Iterator[tuple[Entry, Iterable[bytes]]]:
    """The files, folders and links of a tar. Read each content before taking the next entry."""
    stream = _Stream(pieces)
    # tarfile reads the headers. Its own streams would copy the content three times.
    with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r:", encoding="utf-8") as tar:
        for member in tar:
            path = inside(member.name)
            kind = FILE if member.isfile() else member.type
            if path and kind in (FILE, DIRECTORY, SYMLINK, HARDLINK):
                target = inside(member.linkname) if kind == HARDLINK else member.linkname
                size = member.size if kind == FILE else 0
                sparse = tar.extractfile(member) if member.issparse() else None
                entry = Entry(path, kind, member.mode & 0o7777, size, target, member.uid, member.gid)
                yield entry, chunks(sparse) if sparse else stream.take(size)


class _Stream:
    """A file that can only go forward."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._piece = b""
        self._start = self._position = 0

    def take(self, size: int) -> Iterator[bytes]:
        """Less than `size` only at the end."""
        while size > 0:
            part = self._next(size)
            if not part:
                return
            size -= len(part)
            yield part

    def read(self, size: int) -> bytes:
        return b"".join(self.take(size))

    def readinto(self, buffer: bytearray | memoryview) -> int:
        view = memoryview(buffer)
        part = self._next(len(view))
        view[: len(part)] = part
        return len(part)

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> int:
        if position < self._position:
            raise io.UnsupportedOperation("the archive points backwards")
        drain(self.take(position - self._position))
        return self._position

    def _next(self, most: int) -> bytes:
        if self._start == len(self._piece):
            self._piece, self._start = next(self._pieces, b""), 0
        part = self._piece[self._start : self._start + most]
        self._start += len(part)
        self._position += len(part)
        return part
