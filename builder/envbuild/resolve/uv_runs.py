"""One command's runs of uv. Each would ask the index about every package again, unless that says not to."""

import subprocess
from collections.abc import Callable, Set
from pathlib import Path

from envbuild.base.cache import Cache
from envbuild.base.files import fingerprint
from envbuild.resolve import uv_output

Done = subprocess.CompletedProcess[str]


class Runs:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._flags: list[str | Path] = []
        self._fresh: set[str] = set()
        """The packages whose pages uv has just read."""

    def next(self, run: Callable[..., Done], named: Set[str]) -> Done:
        """`run` takes more flags. A run from uv's cache counts if that had all it needed, fresh."""
        if named <= self._fresh:
            done = run(*self._flags, "--offline")
            if uv_output.sought(done.stderr) <= self._fresh and not uv_output.missed_the_network(done.stderr):
                return done
        done = run(*self._flags)
        if done.returncode and uv_output.lacks_cache(done.stderr):
            self._flags = ["--cache-dir", self._cache.entry("sources", fingerprint("uv's cache"))]
            done = run(*self._flags)
        self._fresh |= uv_output.sought(done.stderr)
        return done
