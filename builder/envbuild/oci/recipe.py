"""A blob kept as a recipe: its own few bytes, and ranges of wheels that the cache already has.

The file is a run of records. Each has literal bytes, then a range to copy from a cached file.
"""

import hashlib
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from envbuild.base.cache import Cache
from envbuild.base.files import CHUNK

_RECORD = struct.Struct("<I32sQQ")


def read_range(file: BinaryIO, offset: int, length: int, step: int = CHUNK) -> Iterator[bytes]:
    file.seek(offset)
    while chunk := file.read(min(length, step)):
        length -= len(chunk)
        yield chunk


class RecipeWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.hash = hashlib.sha256()
        self.size = 0
        self.sources: set[str] = set()

    def write(self, literal: bytes, source: str = "", offset: int = 0, length: int = 0) -> None:
        """The caller then passes the bytes of the range to `count`, as it reads them."""
        self._file.write(_RECORD.pack(len(literal), bytes.fromhex(source), offset, length) + literal)
        self.count(literal)
        if source:
            self.sources.add(source)

    def count(self, data: bytes) -> None:
        self.hash.update(data)
        self.size += len(data)


def read_recipe(path: Path, cache: Cache) -> Iterator[bytes]:
    """The blob, in pieces of a size that suits a socket."""
    pending = bytearray()
    for piece in _pieces(path, cache):
        if not pending and len(piece) >= CHUNK // 4:
            yield piece
            continue
        pending += piece
        if len(pending) >= CHUNK // 4:
            yield bytes(pending)
            pending.clear()
    if pending:
        yield bytes(pending)


def _pieces(path: Path, cache: Cache) -> Iterator[bytes]:
    with path.open("rb") as recipe, ExitStack() as stack:
        opened: dict[bytes, BinaryIO] = {}
        while record := recipe.read(_RECORD.size):
            if len(record) < _RECORD.size:
                return
            literal, source, offset, length = _RECORD.unpack(record)
            yield recipe.read(literal)
            if length:
                if source not in opened:
                    stack.close()  # A wheel's ranges come together, so one open file is enough.
                    opened = {source: stack.enter_context(cache.file(source.hex()).open("rb"))}
                yield from read_range(opened[source], offset, length)
