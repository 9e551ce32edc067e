"""Bringing a locked file into the cache, checked against its hash."""

import hashlib
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.base.files import sha256_of
from envbuild.base.parallel import workers
from envbuild.base.progress import Advance, Progress, ignore
from envbuild.model.conda_package import CondaPackage
from envbuild.model.lock import Deb, DebGoneError, LockedFile
from envbuild.model.wheel import Wheel
from envbuild.net.http import Missing, Unavailable
from envbuild.net.packages import channel, debian_default, mirrors
from envbuild.net.packages.client import PackageClient
from envbuild.net.packages.indexes import WheelFinder
from envbuild.net.packages.settings import IndexSettings, index_settings
from envbuild.net.partial import PartialFile
from envbuild.oci.pieces import drain, tapped

T = TypeVar("T")

CONNECTIONS = 8
# Small files wait on round trips, and large ones share the line. So the first go on beside the second,
# which come few at a time and can be worked on as they arrive.
_LARGE_BYTES, _LARGE_CONNECTIONS = 32 << 20, 4


class WrongHashError(EnvbuildError):
    """A source served other bytes than the lock names."""


class Fetcher:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.http = PackageClient()
        self._finder = WheelFinder(self.http)
        self._mutex = threading.Lock()
        self._answers: dict[Hashable, Any] = {}
        self._asking: dict[Hashable, threading.RLock] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()
        if "_channel" in vars(self):
            self._channel.close()

    @cached_property
    def settings(self) -> IndexSettings:
        return self.once("settings", index_settings)

    @cached_property
    def mirrors(self) -> dict[str, list[str]]:
        known = mirrors.mirrors()
        usual = {} if all(known.values()) else debian_default.mirrors(self.http, self.cache)
        return {archive: urls or usual.get(archive, []) for archive, urls in known.items()}

    @cached_property
    def _channel(self) -> channel.ChannelClient:
        return channel.ChannelClient()

    def once(self, question: Hashable, ask: Callable[[], T]) -> T:
        """The answer, or the failure, holds for this fetcher's life. Threads that ask together share it."""
        with self._asking.setdefault(question, threading.RLock()):
            if question not in self._answers:
                try:
                    self._answers[question] = ask()
                except EnvbuildError as error:
                    self._answers[question] = error
            answer = self._answers[question]
        if isinstance(answer, EnvbuildError):
            raise answer
        return cast(T, answer)

    def missing_bytes(self, files: Iterable[LockedFile]) -> int:
        return sum(file.size for file in files if not self.cache.file(file.sha256).exists())

    def fetch_all(self, files: Sequence[LockedFile], progress: Progress) -> list[Path]:
        with self.fetching(sorted(files, key=lambda file: -file.size), progress) as downloads:
            return [downloads[file.sha256].result() for file in files]

    @contextmanager
    def fetching(self, files: Sequence[LockedFile], progress: Progress) -> Iterator[dict[str, Future[Path]]]:
        """Starts them in this order, and gives their futures by hash."""
        with (
            progress.bar("Downloading", self.missing_bytes(files)) as advance,
            workers(CONNECTIONS) as small,
            workers(_LARGE_CONNECTIONS) as large,
        ):
            yield {
                file.sha256: (large if file.size > _LARGE_BYTES else small).submit(self.fetch, file, advance)
                for file in files
            }

    def fetch(self, file: LockedFile, advance: Advance = ignore, source: str = "") -> Path:
        """The file's path in the cache. A copy that was there already is hashed again first."""
        path = self.cache.file(file.sha256)
        with self.cache.exclusive(file.sha256):
            if path.exists():
                if sha256_of(path) == file.sha256:
                    return path
                path.unlink()
            failures: list[EnvbuildError] = []
            for locate in [partial(str, source)] if source else self.sources(file):
                try:
                    self.cache.publish(self._download(locate(), file, advance), path)
                    return path
                except (Missing, Unavailable, WrongHashError) as failure:
                    failures.append(failure)
        raise _nowhere(file, failures)

    def adopt(self, url: str) -> tuple[str, int]:
        """Caches a file whose index gives no hash, and returns its sha256 and size."""
        draft = self.cache.scratch() / "download"
        digest = hashlib.sha256()
        with draft.open("wb") as out:
            out.writelines(tapped(self.http.stream(url), digest.update))
        size = draft.stat().st_size
        self.cache.publish(draft, self.cache.file(digest.hexdigest()))
        return digest.hexdigest(), size

    def sources(self, file: LockedFile) -> Iterable[Callable[[], str]]:
        """One look-up for each place that may have the file."""
        with self._mutex:  # The first thread reads the settings for all.
            if isinstance(file, Wheel):
                return self._finder.sources(file, self.settings)
            if isinstance(file, CondaPackage):
                return [partial(str, f"{self._channel.url}/{file.path}")]
            return [partial(str, url) for url in mirrors.deb_urls(file, self.mirrors)]

    def _download(self, url: str, file: LockedFile, advance: Advance) -> Path:
        draft = PartialFile(self.cache, file.sha256, advance, read_soon=True)
        http = self._channel if isinstance(file, CondaPackage) else self.http
        try:
            drain(draft.read(http.stream(url, draft.resumed_at, file.size)))
        except (Missing, Unavailable):
            advance(-draft.size)
            if not draft.size:
                draft.discard()
            raise
        if (draft.hash.hexdigest(), draft.size) == (file.sha256, file.size):
            return draft.path
        draft.discard()
        if draft.resumed_at:  # The fault may lie in what an earlier run left.
            return self._download(url, file, advance)
        raise WrongHashError(
            f"{file.file} from {url} is not the locked file: it has sha256 {draft.hash.hexdigest()} after "
            f"{draft.size} bytes, and the lock has {file.sha256} and {file.size}.",
            "Nothing of it was kept. Use another source, or restore the lock if it was edited.",
        )


def _nowhere(file: LockedFile, failures: list[EnvbuildError]) -> EnvbuildError:
    if wrong := next((error for error in failures if isinstance(error, WrongHashError)), None):
        return wrong
    cause = "\n  ".join([f"{file.file} is on none of the sources:", *(error.cause for error in failures)])
    if isinstance(file, CondaPackage):
        return EnvbuildError(cause, channel.FIX)
    if isinstance(file, Deb) and failures and isinstance(failures[0], Missing):
        fix = "Mirrors drop old files. `envbuild make` without --locked re-pins the OS packages."
        return DebGoneError(file, cause, fix)
    if isinstance(file, Deb):
        return EnvbuildError(cause, "Check the network, or set ENVBUILD_DEBIAN_MIRROR to a Debian mirror.")
    if unavailable := [error for error in failures if isinstance(error, Unavailable)]:
        return EnvbuildError(cause, unavailable[0].fix)
    return EnvbuildError(cause, "Add an index or folder that has it to your uv or pip settings.")
