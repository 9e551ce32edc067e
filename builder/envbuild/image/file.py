"""A file that goes into an image. Its content is streamed, so it may be of any size."""

import hashlib
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from envbuild.base import files
from envbuild.base.errors import EnvbuildError


@dataclass(frozen=True)
class File:
    size: int
    sha256: str
    open: Callable[[], IO[bytes]]
    mode: int = 0o644

    @classmethod
    def of(cls, data: bytes, mode: int = 0o644) -> Self:
        return cls(len(data), hashlib.sha256(data).hexdigest(), lambda: io.BytesIO(data), mode)

    @classmethod
    def at(cls, path: Path, mode: int = 0o644) -> Self:
        return cls(path.stat().st_size, files.sha256_of(path), lambda: path.open("rb"), mode)

    def chunks(self) -> Iterator[bytes]:
        """A layer is cached under its files' hashes, so content that has changed since is an error."""
        digest = hashlib.sha256()
        with self.open() as stream:
            for chunk in files.chunks(stream):
                digest.update(chunk)
                yield chunk
            if digest.hexdigest() != self.sha256:
                name = getattr(stream, "name", "A file")
                raise EnvbuildError(f"{name} changed during the build.", "Run it again.")

    def read(self) -> bytes:
        return b"".join(self.chunks())
