"""HTTP to one repository: its scheme, certificates, login, redirects and refusals."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests

from envbuild.base import cancellation
from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.net.http import TIMEOUT, Http, Missing, Transient, Unavailable, retry_after
from envbuild.net.registry.auth import Authorizer, Scopes
from envbuild.net.registry.logins import certificate_files
from envbuild.oci.reference import DOCKER_HUB, Reference, is_loopback

MAX_DOCUMENT = 4 << 20
"""The size of manifest that the specification asks clients to take."""
_UPLOAD_TIMEOUT = (60, 600)  # A registry may read a whole layer again before it answers.
_MAX_REDIRECTS = 10
_MAX_CHALLENGES = 3
_ADMINISTRATOR = "Tell the registry's administrator."


@dataclass(frozen=True)
class Body:
    """A request's content, which can be sent again after a new login."""

    size: int
    pieces: Callable[[], Iterator[bytes]]

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[bytes]:
        return self.pieces()


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes
    url: str

    @property
    def ok(self) -> bool:
        return self.status < 300

    @property
    def location(self) -> str:
        return self._resolve(self.headers.get("Location", ""))

    @property
    def next_page(self) -> str:
        links = requests.utils.parse_header_links(self.headers.get("Link", ""))
        return next((self._resolve(link["url"]) for link in links if link.get("rel") == "next"), "")

    @property
    def json(self) -> dict[str, Any]:
        """Empty unless the body is a JSON object."""
        try:
            data = json.loads(self.body)
        except (ValueError, RecursionError):
            return {}
        return data if isinstance(data, dict) else {}

    def _resolve(self, target: str) -> str:
        try:
            _origin(url := urljoin(self.url, target))
        except ValueError:
            raise EnvbuildError(f"{self.url} points to no valid address.", _ADMINISTRATOR) from None
        return url


class Connection(Http):
    """Takes its proxies, retries and resumed downloads from `Http`."""

    def __init__(self, cache: Cache, reference: Reference, push: bool) -> None:
        super().__init__(cache)
        self.reference = reference
        self._scopes = (f"repository:{reference.repository}:{'pull,push' if push else 'pull'}",)
        self._purpose = f"{'pushing to' if push else 'pulling from'} {reference.repository}"
        self._auth = Authorizer(reference.host, self._ask_for_token)
        self._root = ""
        self._mutex = threading.Lock()
        self._session.get_redirect_target = lambda resp: None  # type: ignore[method-assign]
        self._use_docker_certificates()

    def url(self, path: str, repository: str | None = None) -> str:
        with self._mutex:
            self._root = self._root or self._find_root()
        return f"{self._root}/v2/{repository or self.reference.repository}/{path}"

    def call(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        also: Scopes = (),
    ) -> Reply:
        """`send`, until it is answered."""
        return self.retrying(url, lambda: self.send(method, url, headers, body, also))

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: Body | bytes | None = None,
        also: Scopes = (),
    ) -> Reply:
        return _read(self._authorized(method, url, headers or {}, body, self._scopes + also))

    def refusal(self, reply: Reply, what: str) -> EnvbuildError:
        return EnvbuildError(
            f"{self.reference.host} refused {what}: {self._reason(reply)}.",
            f"Check that {self.reference.name} exists, and its rules on tags, sizes and quota.",
        )

    def _request(
        self, method: str, url: str, headers: Mapping[str, str], stream: bool = True
    ) -> requests.Response:
        response = self._authorized(method, url, headers, None, self._scopes)
        if response.status_code < 300 or response.status_code == 416:
            return response
        if (reply := _read(response)).status == 404:
            raise Missing(
                f"{self.reference.name} has lost {url.rpartition('/')[2]}.", "Push the image again."
            )
        raise self.refusal(reply, "a download")

    def _authorized(
        self, method: str, url: str, headers: Mapping[str, str], body: Body | bytes | None, scopes: Scopes
    ) -> requests.Response:
        for _ in range(_MAX_CHALLENGES):
            used = self._auth.header(scopes)
            response = self._follow(method, url, headers, body, used, self._root)
            status = response.status_code
            if status not in (401, 403) or _origin(response.url) != _origin(self._root):
                return response
            reply = _read(response)
            if status == 403:
                raise self._auth.denial(f"{self._purpose} ({self._reason(reply)})")
            self._auth.refused(scopes, used, reply.headers.get("WWW-Authenticate", ""))
        raise self._auth.denial(self._purpose)

    def _ask_for_token(
        self, url: str, headers: Mapping[str, str], form: bytes | None
    ) -> Mapping[str, Any] | None:
        plain = {name: value for name, value in headers.items() if name != "Authorization"}
        login = headers.get("Authorization")
        reply = _read(self._follow("POST" if form else "GET", url, plain, form, login, url, bool(form)))
        return reply.json if reply.ok else None

    def _follow(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: Body | bytes | None,
        login: str | None,
        home: str,
        secret_body: bool = False,
    ) -> requests.Response:
        """The login goes to the scheme, host and port of `home`, and nowhere else."""
        for _ in range(_MAX_REDIRECTS):
            self._require_tls(url)
            at_home = _origin(url) == _origin(home)
            if secret_body and not at_home:
                raise EnvbuildError(f"{home} redirects a login to another host.", _ADMINISTRATOR)
            response = self._once_only(method, url, headers, body, login if at_home else None)
            if (wait := retry_after(response)) is not None:
                raise Transient(self._reason(_read(response)), wait)
            if not response.is_redirect:
                return response
            url = _read(response).location
        raise EnvbuildError(f"{self.reference.host} redirects in a circle.", "Check the registry's name.")

    def _once_only(
        self, method: str, url: str, headers: Mapping[str, str], body: Body | bytes | None, login: str | None
    ) -> requests.Response:
        cancellation.check()
        return self._session.request(
            method,
            url,
            headers={**headers, **({"Authorization": login} if login else {})},
            data=body or None,
            auth=lambda request: request,  # Keeps requests from putting a netrc login in its place.
            allow_redirects=False,
            stream=True,
            timeout=TIMEOUT if method in ("GET", "HEAD", "POST") else _UPLOAD_TIMEOUT,
            verify=self._verify,
            proxies=self._proxies_for(url),
        )

    def _proxies_for(self, url: str) -> dict[str, str]:
        if is_loopback(urlsplit(url).hostname or ""):
            return dict.fromkeys(("http", "https", "all"), "")
        return {} if requests.utils.should_bypass_proxies(url, None) else dict(self._proxies)

    def _require_tls(self, url: str) -> None:
        parts = urlsplit(url)
        local = all(is_loopback(urlsplit(each).hostname or "") for each in (url, self._root))
        plain_will_do = self.reference.plain_http or (local and self._root.startswith("http:"))
        if parts.scheme != "https" and not (parts.scheme == "http" and plain_will_do):
            raise EnvbuildError(
                f"{self.reference.host} points to {self._auth.scrub(url)!r}, which is not HTTPS.",
                "Nothing was sent there. A proxy in front of a registry must set X-Forwarded-Proto.",
            )

    def _find_root(self) -> str:
        host = "registry-1.docker.io" if self.reference.host == DOCKER_HUB else self.reference.host
        if self.reference.plain_http or not is_loopback(urlsplit(f"//{host}").hostname or ""):
            return f"{'http' if self.reference.plain_http else 'https'}://{host}"

        def probe() -> str:
            try:
                _read(self._once_only("GET", f"https://{host}/v2/", {}, None, None))
            except requests.ConnectionError as error:
                if _speaks_plain_http(error):
                    return f"http://{host}"
                if ":" in host.rpartition("]")[2]:
                    raise
                _read(self._once_only("GET", f"http://{host}/v2/", {}, None, None))  # Port 80, then.
                return f"http://{host}"
            return f"https://{host}"

        return self.retrying(f"https://{host}", probe)

    def _use_docker_certificates(self) -> None:
        host = self.reference.host
        if extra := certificate_files(host, "*.crt"):
            usual = Path(
                self._verify if isinstance(self._verify, str) else requests.utils.DEFAULT_CA_BUNDLE_PATH
            )
            bundle = self._cache.scratch() / "authorities.pem"
            bundle.write_bytes(b"\n".join(path.read_bytes() for path in (usual, *extra) if path.is_file()))
            self._verify = str(bundle)
        for client in certificate_files(host, "*.cert")[:1]:
            self._session.cert = (str(client), str(client.with_suffix(".key")))

    def _pause(self, url: str, error: Exception, failures: int) -> None:
        host = self.reference.host
        if _speaks_plain_http(error):
            fix = f"If you trust the network, write http://{self.reference.name}."
            raise Unavailable(f"{host} does not speak HTTPS.", fix) from None
        super()._pause(url, error, failures)

    def _unavailable(self, url: str, reason: str) -> Unavailable:
        host = self.reference.host
        fix = "Check the registry and the network, then run it again. Finished layers are kept."
        if "CERTIFICATE_VERIFY_FAILED" in reason:
            fix = f"Put its authority in ~/.docker/certs.d/{host}/ca.crt, or name it in SSL_CERT_FILE."
        return Unavailable(f"The registry {host} is not available: {self._auth.scrub(reason)}", fix)

    def _reason(self, reply: Reply) -> str:
        errors = reply.json.get("errors")
        first = errors[0] if isinstance(errors, list) and errors and isinstance(errors[0], dict) else {}
        said = self._auth.scrub(" ".join(str(first[key]) for key in ("code", "message") if key in first))
        return f"HTTP {reply.status} {''.join(filter(str.isprintable, said[:300]))}".strip()


def _read(response: requests.Response) -> Reply:
    body = bytearray()
    with response:
        for chunk in response.iter_content(1 << 16):
            body += chunk
            if len(body) > MAX_DOCUMENT:
                raise EnvbuildError(f"{response.url} is larger than 4 MiB.", "Check that this is a registry.")
    return Reply(response.status_code, response.headers, bytes(body), response.url)


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _speaks_plain_http(error: Exception) -> bool:
    return any(sign in str(error) for sign in ("WRONG_VERSION_NUMBER", "record layer failure"))
