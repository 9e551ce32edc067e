"""Reading `http`, `https` and `file` URLs, with retries that carry on where they stopped."""

import math
import os
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
import urllib3
from requests.adapters import HTTPAdapter

from envbuild.base import cancellation
from envbuild.base.errors import EnvbuildError
from envbuild.base.files import CHUNK, chunks
from envbuild.oci.pieces import skipping

T = TypeVar("T")

PAUSES = (0.25, 0.5, 1.0, 2.0, 4.0)
"""Seconds between attempts. The count starts again whenever a download gets further."""
TIMEOUT = (15, 60)
BAD_CERTIFICATE = "CERTIFICATE_VERIFY_FAILED"
_LONGEST_RETRY_AFTER = 60
_NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)


class Missing(EnvbuildError):
    """The source answered that it has no such file."""


class Unavailable(EnvbuildError):
    """The source could not be reached, or would not answer."""


class Transient(requests.RequestException):
    """Worth another attempt. Its `response`, if any, may say when."""


def is_transient(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    if parts.scheme in ("http", "https"):
        return None
    return Path(url2pathname(parts.path) if parts.scheme == "file" else url)


class Client(ABC):
    """A pool of connections. `variables` name its certificates and proxies, as the environment does."""

    def __init__(self, variables: Mapping[str, str], adapter: type[HTTPAdapter] = HTTPAdapter) -> None:
        self.session = requests.Session()
        named = variables.get("SSL_CERT_FILE") or os.environ.get("REQUESTS_CA_BUNDLE")
        self.authorities = named or ssl.get_default_verify_paths().cafile
        self.session.cert = variables.get("SSL_CLIENT_CERT") or None
        self.session.headers["User-Agent"] = "envbuild"
        self._proxies = {}
        for scheme in ("http", "https"):
            self.session.mount(f"{scheme}://", adapter(pool_maxsize=32))
            if proxy := variables.get(f"{scheme.upper()}_PROXY"):
                self._proxies[scheme] = proxy

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.session.close()

    @abstractmethod
    def get(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        """One attempt, with the body still unread. Any status but a success or 416 is raised."""

    @abstractmethod
    def give_up(self, url: str, reason: str, unreachable: bool) -> Unavailable:
        """The error for the user, after the last attempt."""

    def proxies(self, url: str) -> dict[str, str]:
        return {} if requests.utils.should_bypass_proxies(url, None) else dict(self._proxies)

    def retrying(self, url: str, attempt: Callable[[], T]) -> T:
        failures = 0
        while True:
            try:
                return attempt()
            except _NETWORK_ERRORS as error:
                self._pause(url, error, failures)
                failures += 1

    def stream(self, url: str, start: int = 0, size: float = math.inf) -> Iterator[bytes]:
        """The bytes from `start` on, across dropped connections. It stops soon after an expected `size`."""
        failures, has_broken = 0, False
        while start < size:
            before = start
            try:
                for chunk in self._read_from(url, start, has_broken):
                    cancellation.check()
                    yield chunk
                    start += len(chunk)
                    if start > size:
                        break
                return
            except _NETWORK_ERRORS as error:
                if start == before:
                    self._pause(url, error, failures)
                failures, has_broken = failures + 1 if start == before else 0, True

    def _read_from(self, url: str, start: int, as_it_comes: bool) -> Iterator[bytes]:
        """Large pieces are quicker, but a connection that drops takes the unfinished one with it."""
        if path := local_path(url):
            if not path.is_file():
                raise Missing(f"{path} does not exist.")
            with path.open("rb") as file:
                file.seek(start)
                yield from chunks(file)
            return
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        with self.get(url, headers) as response:
            if response.status_code == 416:
                return
            # A server may ignore the range, or begin before it.
            first = response.headers.get("Content-Range", "").removeprefix("bytes ").partition("-")[0]
            sent_from = int(first) if response.status_code == 206 and first.isdigit() else 0
            read = response.raw.read1 if as_it_comes else response.raw.read
            yield from skipping(start - sent_from, iter(partial(read, CHUNK, decode_content=True), b""))

    def _pause(self, url: str, error: Exception, failures: int) -> None:
        """Waits before the next attempt, or gives up."""
        response = getattr(error, "response", None)
        asked = _retry_after(response)
        is_limited = response is not None and response.status_code == 429
        if asked > _LONGEST_RETRY_AFTER or (is_limited and failures >= len(PAUSES)):
            wait = f"asks for a wait of {asked:.0f} seconds" if asked else "limits the rate of requests"
            fix = "Run it again later, or use a mirror. Finished work is kept."
            raise Unavailable(f"{urlsplit(url).hostname} {wait}: {error}", fix) from None
        hopeless = isinstance(error, ValueError) or BAD_CERTIFICATE in str(error)
        if hopeless or failures >= len(PAUSES):
            reason = getattr(error.args[0], "reason", error) if error.args else error
            raise self.give_up(url, str(reason), isinstance(error, requests.ConnectionError)) from None
        cancellation.sleep(max(PAUSES[failures], asked))


def _retry_after(response: requests.Response | None) -> float:
    """In seconds. The header gives those, or a time."""
    header = "" if response is None else response.headers.get("Retry-After", "")
    if header.strip().isdecimal():
        return float(header)
    moment = parsedate_tz(header)
    return max(mktime_tz(moment) - time.time(), 0) if moment else 0
