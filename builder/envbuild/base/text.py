"""Reading the files that people save. They are UTF-8, unless a byte order mark says UTF-16."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TextIO

import webencodings

from envbuild.base.errors import UsageError
from envbuild.base.files import chunks


def read_text(path: Path, limit: int) -> str:
    """With plain line ends."""
    if not path.is_file():
        raise UsageError(f"{path} is not a file.", "Check the path.")
    if path.stat().st_size > limit:
        raise UsageError(f"{path} is larger than {limit // 1024} KiB.", "Check that it is the right file.")
    try:
        text, _ = webencodings.decode(path.read_bytes(), webencodings.UTF8, "strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8 text.", "Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def reader(file: IO[bytes]) -> TextIO:
    """For a log, which may be long and damaged."""
    pieces, _ = webencodings.iter_decode(chunks(file), webencodings.UTF8, "replace")
    return io.TextIOWrapper(io.BufferedReader(_AsUtf8(pieces)), encoding="utf-8")


class _AsUtf8(io.RawIOBase):
    """Lets the standard library split decoded pieces into lines."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self._rest = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._rest.readinto(buffer)) and (piece := next(self._pieces, None)) is not None:
            self._rest = io.BytesIO(piece.encode())
        return count
