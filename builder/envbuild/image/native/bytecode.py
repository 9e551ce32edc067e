"""Hash-based `.pyc` files, compiled by the image's own Python."""

import hashlib
import marshal
import posixpath
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from isal import isal_zlib

from envbuild.base import files
from envbuild.base.cache import Cache
from envbuild.base.parallel import Pool
from envbuild.image.native.interpreter import Interpreter
from envbuild.oci.reading import InflateError
from envbuild.oci.writer import LayerWriter

MAX_SOURCE_BYTES = 8 << 20
"""A larger module is data, and would take gigabytes to compile."""

# What marshal writes depends on all that its process did before. So batches are cut by wheel and size,
# and each gets a new process, whatever the number of cores.
_BATCH_BYTES = 1_500_000

_WORKER = """
import gc, marshal, sys, _imp
from _frozen_importlib_external import MAGIC_NUMBER as magic
gc.disable()
results = []
for path, source in marshal.loads(sys.stdin.buffer.read()):
    try:
        code = compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        results.append(b"")
    else:
        checked_hash = b"\\3\\0\\0\\0" + _imp.source_hash(int.from_bytes(magic, "little"), source)
        results.append(magic + checked_hash + marshal.dumps(code))
sys.stdout.buffer.write(marshal.dumps(results, 2))
"""

# Before 3.11, marshal writes a set in the order of its hashes, and some of those are addresses. A module with
# such a constant gets no bytecode. This runs apart from the worker, whose every name shows in what it writes.
_UNSORTED_SETS = ("3.9", "3.10")
_DROP_UNSTABLE = """
import marshal, sys
def by_address(value):
    if isinstance(value, (tuple, frozenset)):
        return any(map(by_address, value))
    return value is None or value is ... or value != value
def varies(value):
    if isinstance(value, frozenset):
        return len(value) > 1 and by_address(value)
    return any(map(varies, getattr(value, "co_consts", ())))
results = marshal.loads(sys.stdin.buffer.read())
kept = [b"" if pyc and varies(marshal.loads(pyc[16:])) else pyc for pyc in results]
sys.stdout.buffer.write(marshal.dumps(kept, 2))
"""


class Bytecode:
    """Collects the modules of one layer, and compiles them while the layer is still being written.

    Sources and results wait on disk, since one wheel can hold hundreds of megabytes of them.
    """

    def __init__(
        self,
        pool: Pool,
        interpreter: Callable[[], Interpreter],
        python: str,
        cache: Cache,
        cache_key: str | None = None,
    ) -> None:
        """`interpreter` waits for the unpacked base. With a `cache_key`, compiled batches are cached."""
        self._pool = pool
        self._interpreter = interpreter
        self._tag = f"cpython-{python.replace('.', '')}"
        self._sorts_sets = python not in _UNSORTED_SETS
        self._cache = cache
        self._cache_key = cache_key
        self._folder = cache.scratch()
        self._batch: list[tuple[str, bytes]] = []
        self._batch_bytes = 0
        self._batches: list[tuple[list[str], Future[Path]]] = []

    @staticmethod
    def wants(path: str, size: int) -> bool:
        return path.endswith(".py") and size <= MAX_SOURCE_BYTES

    def add(self, path: str, source: bytes) -> None:
        self._batch.append((f"/{path}", source))
        self._batch_bytes += len(source)
        if self._batch_bytes >= _BATCH_BYTES:
            self.end_batch()

    def wait(self) -> None:
        self.end_batch()
        for _, future in self._batches:
            future.result()

    def write(self, writer: LayerWriter) -> None:
        self.end_batch()
        for paths, future in self._batches:
            results = marshal.loads(future.result().read_bytes())
            future.result().unlink()
            for path, compiled in zip(paths, results, strict=True):
                folder, name = posixpath.split(path[1:])
                if compiled:  # Like pip and uv, pass over templates and other files that are not Python.
                    writer.file(f"{folder}/__pycache__/{name[:-3]}.{self._tag}.pyc", compiled)

    def end_batch(self) -> None:
        if not self._batch:
            return
        batch = marshal.dumps(self._batch, 2)
        sources = self._folder / str(len(self._batches))
        sources.write_bytes(batch)
        kept = None
        if self._cache_key:
            key = files.fingerprint(self._cache_key, hashlib.sha256(batch).hexdigest())
            kept = self._cache.entry("bytecode", key)
        paths = [path for path, _ in self._batch]
        self._batches.append((paths, self._pool.submit(self._compile, sources, kept)))
        self._batch, self._batch_bytes = [], 0

    def _compile(self, sources: Path, kept: Path | None) -> Path:
        results = sources.with_suffix(".out")
        if not (kept and _restore(kept, results)):
            with sources.open("rb") as stdin, results.open("wb") as stdout:
                self._interpreter().run(_WORKER, stdin, stdout)
            if not self._sorts_sets:
                with results.open("rb") as stdin:
                    stable = self._interpreter().run(_DROP_UNSTABLE, stdin)
                results.write_bytes(stable)
            if kept:
                files.write(kept, isal_zlib.compress(results.read_bytes(), 1))
        sources.unlink()
        return results


def _restore(kept: Path, results: Path) -> bool:
    try:
        results.write_bytes(isal_zlib.decompress(kept.read_bytes()))
    except (FileNotFoundError, InflateError):
        return False
    return True
