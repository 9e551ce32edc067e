"""Reading `http`, `https` and `file` URLs, with retries that carry on where they stopped."""

import os
import ssl
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
import urllib3
from requests.adapters import HTTPAdapter

from envbuild.base import cancellation
from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.base.files import CHUNK, chunks
from envbuild.net.packages.settings import connection_settings, pip_settings

T = TypeVar("T")

PAUSES = (0.25, 0.5, 1.0, 2.0, 4.0)
"""Seconds between attempts. The count starts again whenever a download gets further."""
TIMEOUT = (15, 60)
_LONGEST_RETRY_AFTER = 60
_NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)
_FIX = "Check the network, and the index, proxy and certificate settings of uv or pip. Then run it again."


class Missing(EnvbuildError):
    """The source answered that it has no such file."""


class Unavailable(EnvbuildError):
    """The source could not be reached, or would not answer."""


class Transient(requests.RequestException):
    """Worth another attempt, `after` so many seconds."""

    def __init__(self, reason: str, after: float = 0) -> None:
        super().__init__(reason)
        self.after = after


def retry_after(response: requests.Response) -> int | None:
    """The seconds that the server asks for before another attempt. None if its answer is final."""
    status, after = response.status_code, response.headers.get("Retry-After", "")
    if status not in (408, 429) and (status < 500 or status == 501):
        return None
    return int(min(float(after), _LONGEST_RETRY_AFTER)) if after.isdecimal() else 0


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    if parts.scheme in ("http", "https"):
        return None
    return Path(url2pathname(parts.path) if parts.scheme == "file" else url)


class Http:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._down: dict[str, Unavailable] = {}
        settings = connection_settings(pip_settings())
        self._verify = settings.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile or True
        self._insecure = {host.rpartition("://")[2] for host in settings.get("UV_INSECURE_HOST", "").split()}
        self._proxies = {s: p for s in ("http", "https") if (p := settings.get(f"{s.upper()}_PROXY"))}
        self._session = requests.Session()
        self._session.cert = settings.get("SSL_CLIENT_CERT")
        self._session.headers["User-Agent"] = "envbuild"
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=32))

    def close(self) -> None:
        self._session.close()

    def page(self, url: str, accept: str) -> requests.Response:
        return self.retrying(url, lambda: self._request("GET", url, {"Accept": accept}, stream=False))

    def size(self, url: str) -> int | None:
        if path := local_path(url):
            return path.stat().st_size
        try:
            head = self.retrying(url, lambda: self._request("HEAD", url, {"Accept-Encoding": "identity"}))
        except (Missing, Unavailable):
            return None
        return int(head.headers.get("Content-Length", 0)) or None

    def stream(self, url: str, start: int = 0) -> Iterator[bytes]:
        """The file's bytes from `start` on, across dropped connections."""
        if path := local_path(url):
            if not path.is_file():
                raise Missing(f"{path} does not exist.")
            with path.open("rb") as file:
                file.seek(start)
                yield from chunks(file)
            return
        position, failures = start, 0
        while True:
            try:
                for chunk in self._once(url, position):
                    position, failures = position + len(chunk), 0
                    yield chunk
                return
            except _NETWORK_ERRORS as error:
                self._pause(url, error, failures)
                failures += 1

    def _once(self, url: str, start: int) -> Iterator[bytes]:
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        with self._request("GET", url, headers) as response:
            if response.status_code == 416:
                return
            # A server may ignore the range, or begin before it.
            sent_from = response.headers.get("Content-Range", "").removeprefix("bytes ").partition("-")[0]
            skip = start - (int(sent_from) if response.status_code == 206 and sent_from.isdigit() else 0)
            for chunk in response.raw.stream(CHUNK, decode_content=True):
                if skip < len(chunk):
                    yield chunk[skip:] if skip > 0 else chunk
                skip -= len(chunk)

    def _request(
        self, method: str, url: str, headers: Mapping[str, str], stream: bool = True
    ) -> requests.Response:
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2]
        if down := self._down.get(host):
            raise down
        trusted = not self._insecure.isdisjoint((host, parts.hostname))
        if trusted:
            warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
        bypass = requests.utils.should_bypass_proxies(url, os.environ.get("no_proxy"))
        response = self._session.request(
            method,
            url,
            headers=headers,
            stream=stream and method != "HEAD",
            timeout=TIMEOUT,
            verify=False if trusted else self._verify,
            proxies={} if bypass else dict(self._proxies),
        )
        status = response.status_code
        if status < 400 or status == 416:
            return response
        response.close()
        if (wait := retry_after(response)) is not None:
            raise Transient(f"HTTP {status}", wait)
        if status in (404, 410):
            raise Missing(f"{url} answered {status}.")
        raise Unavailable(
            f"{url} answered {status}.", "Check the login in your uv or pip settings, or netrc."
        )

    def retrying(self, url: str, attempt: Callable[[], T]) -> T:
        failures = 0
        while True:
            try:
                return attempt()
            except _NETWORK_ERRORS as error:
                self._pause(url, error, failures)
                failures += 1

    def _pause(self, url: str, error: Exception, failures: int) -> None:
        """Waits before the next attempt, or gives up."""
        hopeless = isinstance(error, ValueError) or "CERTIFICATE_VERIFY_FAILED" in str(error)
        if hopeless or failures >= len(PAUSES):
            reason = getattr(error.args[0], "reason", error) if error.args else error
            failure = self._unavailable(url, str(reason))
            if isinstance(error, requests.ConnectionError):
                # Spare the remaining files the same wait.
                self._down[urlsplit(url).netloc.rpartition("@")[2]] = failure
            raise failure from None
        cancellation.sleep(max(PAUSES[failures], getattr(error, "after", 0)))

    def _unavailable(self, url: str, reason: str) -> Unavailable:
        return Unavailable(f"{url} could not be read: {reason}", _FIX)
