"""What a layer may use while it is being written."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from envbuild.base.cache import Cache
from envbuild.base.parallel import Pool
from envbuild.base.progress import Advance
from envbuild.image.native.bytecode import Bytecode
from envbuild.image.native.interpreter import Interpreter
from envbuild.model.lock import BaseSystem


@dataclass(frozen=True)
class Tools:
    """A pool never waits on itself. So `workers`, which wait for the base, do none of the base's work."""

    cache: Cache
    python: str
    system: BaseSystem
    downloads: Mapping[str, Future[Path]]
    """By sha256."""
    advance: Advance
    """Takes the bytes of downloads that have gone into a layer."""
    base_root: Callable[[], Path]
    """Waits for the unpacked base."""
    interpreter: Callable[[], Interpreter]
    """Waits for a Python like the image's that runs on this machine."""
    debian_interpreter: Callable[[], Interpreter]
    """The same for Debian's own Python, which may be another."""
    python_root: Callable[[], Path]
    """Waits for the unpacked layer that has the image's Python."""
    unpackers: Pool
    base_compilers: Pool
    workers: Pool

    def bytecode(self, rank: int = 0, cache_key: str | None = None) -> Bytecode:
        return Bytecode(self.workers.ranked(rank), self.interpreter, self.python, self.cache, cache_key)
