"""Writing files so that a reader sees the old content or the new, never a part."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO

CHUNK = 1 << 20


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def holds(path: Path, data: bytes) -> bool:
    """Whether the file has this content. Git on Windows may have changed its line ends."""
    return path.is_file() and data in (found := path.read_bytes(), found.replace(b"\r\n", b"\n"))


def write(path: Path, data: bytes) -> None:
    """Replaces the file, and leaves it untouched if it already has these bytes."""
    if not (path.is_file() and path.read_bytes() == data):
        with replacing(path) as file:
            file.write(data)


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(CHUNK):
        yield chunk


def forget(file: IO[bytes]) -> None:
    """Starts writing the file to disk, and frees the memory that caches what is there already."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def forgotten(file: IO[bytes]) -> Iterator[None]:
    """For the last use of a file. It goes to disk meanwhile, so that its memory can be freed at the end."""
    forget(file)
    yield
    forget(file)


def canonical_json(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def fingerprint(*parts: object) -> str:
    """A cache key for anything that JSON can hold."""
    return hashlib.sha256(canonical_json(parts)).hexdigest()


PathLike = str | os.PathLike[str]


def absolute(path: PathLike) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))
