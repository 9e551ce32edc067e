"""HTTP to package indexes and Debian's mirrors, with pip's certificates, proxy and trusted hosts."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPSConnection

from envbuild.net.http import TIMEOUT, Client, Missing, Transient, Unavailable, is_transient, local_path
from envbuild.net.packages.settings import connection_settings, host_of, pip_settings

_FIX = "Check the network, and the index, proxy and certificate settings of uv or pip. Then run it again."


class Refused(Unavailable):
    """The source answered, and would not give it."""


class PackageClient(Client):
    def __init__(self) -> None:
        variables = connection_settings(pip_settings())
        super().__init__(variables, _Adapter)
        self._trusted = {host.rpartition("://")[2] for host in variables.get("UV_INSECURE_HOST", "").split()}
        self._down: dict[str, Unavailable] = {}

    def page(self, url: str, accept: str) -> requests.Response:
        return self.retrying(url, lambda: self._request("GET", url, {"Accept": accept}))

    def size(self, url: str) -> int | None:
        if path := local_path(url):
            return path.stat().st_size
        try:
            head = self.retrying(url, lambda: self._request("HEAD", url, {"Accept-Encoding": "identity"}))
        except (Missing, Unavailable):
            return None
        return int(head.headers.get("Content-Length", 0)) or None

    def get(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        return self._request("GET", url, headers, stream=True)

    def give_up(self, url: str, reason: str, unreachable: bool) -> Unavailable:
        failure = Unavailable(f"{url} could not be read: {reason}", _FIX)
        if unreachable:  # Spare the remaining files the same wait.
            self._down[host_of(url)] = failure
        return failure

    def _request(
        self, method: str, url: str, headers: Mapping[str, str], stream: bool = False
    ) -> requests.Response:
        if down := self._down.get(host_of(url)):
            raise down
        trusted = self._trusted & {host_of(url), urlsplit(url).hostname}
        verify = False if trusted else self.authorities or True
        proxies = self.proxies(url)
        login = requests.utils.get_auth_from_url(url)  # requests would put netrc's first.
        response = self.session.request(
            method,
            url,
            headers=headers,
            auth=login if any(login) else None,
            stream=stream,
            timeout=TIMEOUT,
            verify=verify,
            proxies=proxies,
        )
        status = response.status_code
        if status < 400 or status == 416:
            return response
        response.close()
        if is_transient(status):
            raise Transient(f"HTTP {status}", response=response)
        cause = f"{url} answered {status}."
        if status in (404, 410):
            raise Missing(cause)
        raise Refused(cause, "Check the login in your uv or pip settings, or netrc.")


class _Adapter(HTTPAdapter):
    """Keeps urllib3 from warning of a trusted host. A warning filter would hold for the whole process."""

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]
        if not verify and conn.ConnectionCls is HTTPSConnection:
            conn.ConnectionCls = _TrustedConnection


class _TrustedConnection(HTTPSConnection):
    def connect(self) -> None:
        super().connect()
        self.is_verified = True
