"""Writing files so that a reader sees the old content or the new, never a part."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

CHUNK = 1 << 20


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _draft_for(path) as draft:
        try:
            with draft.open("wb") as file:
                yield file
            draft.replace(path)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise


@contextmanager
def _draft_for(path: Path) -> Iterator[Path]:
    """Always the same one where it can be locked, so that the next run takes over what a killed one left."""
    usual = path.with_name(f".{path.name}.envbuild.tmp")
    with ExitStack() as held:
        is_mine = False
        with suppress(OSError, ImportError):
            import fcntl

            descriptor = os.open(usual, os.O_CREAT | os.O_WRONLY | os.O_NOFOLLOW, 0o666)
            held.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if not isinstance(error, BlockingIOError):  # This file system has no locks.
                    usual.unlink()
                raise
            is_mine = os.path.samestat(os.fstat(descriptor), usual.stat())
        yield usual if is_mine else path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")


def without_draft_marks(name: str) -> str:
    """The name of the file that a draft was to become."""
    return re.sub(r"^\.(.+)\.(envbuild|[0-9a-f]{8})\.tmp$", r"\1", name)


def holds(path: Path, data: bytes) -> bool:
    """Whether the file has this content. Git on Windows may have changed its line ends."""
    if not path.is_file():
        return False
    found = path.read_bytes()
    return data in (found, found.replace(b"\r\n", b"\n"))


def write(path: Path, data: bytes) -> None:
    """Replaces the file, and leaves it untouched if it already has these bytes."""
    if not (path.is_file() and path.read_bytes() == data):
        with replacing(path) as file:
            file.write(data)


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(CHUNK):
        yield chunk


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return sha256_of_chunks(chunks(file))


def sha256_of_chunks(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, replacing(target) as file:
        file.writelines(chunks(original))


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
