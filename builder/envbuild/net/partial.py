"""Downloads in the cache's `partial/`, where a later run carries on with them."""

import hashlib
from collections.abc import Generator, Iterable
from itertools import chain

from envbuild.base.cache import Cache
from envbuild.base.files import chunks, forget
from envbuild.base.progress import Advance
from envbuild.oci.pieces import tapped

_FORGET_EVERY = 32 << 20


class PartialFile:
    """One attempt at a file. The caller holds the cache's lock on `digest`."""

    def __init__(self, cache: Cache, digest: str, advance: Advance, *, read_soon: bool) -> None:
        self.path = cache.entry("partial", digest)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.resumed_at = self.path.stat().st_size if self.path.exists() else 0
        self.hash = hashlib.sha256()
        self.size = 0
        self._advance = advance
        self._read_soon = read_soon

    @property
    def digest(self) -> str:
        return f"sha256:{self.hash.hexdigest()}"

    def read(self, rest: Iterable[bytes]) -> Generator[bytes]:
        """What is here already, then `rest`, which starts at `resumed_at` and is saved as it comes."""
        with self.path.open("a+b") as file:
            file.seek(0)
            for chunk in chain(chunks(file), tapped(rest, file.write)):
                self.hash.update(chunk)
                self.size += len(chunk)
                self._advance(len(chunk))
                # Its pages can then serve the files that it unpacks to.
                if not self._read_soon and self.size % _FORGET_EVERY < len(chunk):
                    forget(file)
                yield chunk

    def discard(self) -> None:
        self.path.unlink()
        self._advance(-self.size)
