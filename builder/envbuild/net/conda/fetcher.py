"""Fetching conda's packages beside wheels and Debian's."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.base.progress import Advance, ignore
from envbuild.model.conda_package import CondaPackage
from envbuild.net.conda.settings import FIX, ChannelSettings, channel_settings, without_token
from envbuild.net.packages.client import PackageClient
from envbuild.net.packages.fetcher import Fetcher, WrongHashError
from envbuild.net.packages.settings import host_of


class LockFetcher(Fetcher):
    """Fetches any file that a lock names."""

    def __init__(self, cache: Cache) -> None:
        super().__init__(cache)
        self._channel = _ChannelFetcher(cache)

    def __exit__(self, *details: object) -> None:
        self._channel.__exit__(*details)
        super().__exit__(*details)

    def fetch(self, file: Any, advance: Advance = ignore, source: str = "") -> Path:
        fetch = self._channel.fetch if isinstance(file, CondaPackage) else super().fetch
        return fetch(file, advance, source)


class _ChannelFetcher(Fetcher):
    @cached_property
    def _settings(self) -> ChannelSettings:
        """Read only once a file is missing from the cache."""
        settings = channel_settings()
        self.http = _ChannelClient(settings)
        return settings

    def sources(self, file: Any) -> Iterable[Callable[[], str]]:
        with self._mutex:
            return [partial(str, f"{self._settings.url}/{file.path}")]

    def fetch(self, file: Any, advance: Advance = ignore, source: str = "") -> Path:
        try:
            return super().fetch(file, advance, source)
        except EnvbuildError as error:
            fix = error.fix if isinstance(error, WrongHashError) else FIX
            raise EnvbuildError(without_token(error.cause), fix) from None


class _ChannelClient(PackageClient):
    def __init__(self, settings: ChannelSettings) -> None:
        super().__init__()
        self.authorities = settings.variables.get("SSL_CERT_FILE", self.authorities)
        if not settings.checks_certificate:
            self._trusted.add(host_of(settings.url))
        for scheme in ("http", "https"):
            if proxy := settings.variables.get(f"{scheme.upper()}_PROXY"):
                self._proxies[scheme] = proxy
