"""HTTP to one repository: its scheme, certificates, login, redirects and refusals."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import requests

from envbuild.base import cancellation
from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.net.http import BAD_CERTIFICATE, TIMEOUT, Client, Missing, Transient, Unavailable, is_transient
from envbuild.net.registry.auth import Authorizer, Scopes
from envbuild.net.registry.logins import certificate_files
from envbuild.oci.reference import DOCKER_HUB, Reference, is_loopback

MAX_DOCUMENT = 4 << 20
"""The size of manifest that the specification asks clients to take."""
_UPLOAD_TIMEOUT = (60, 600)  # A registry may read a whole layer again before it answers.
_MAX_REDIRECTS = 10
_MAX_CHALLENGES = 3
_FORM = {"Content-Type": "application/x-www-form-urlencoded"}
_DIRECT = {"http": "", "https": "", "all": ""}
_ERROR_KEYS = ("code", "message", "detail")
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


class Request(NamedTuple):
    method: str
    url: str
    headers: Mapping[str, str] | None = None
    body: Body | bytes | None = None


class _NoTls(Unavailable):
    """The server speaks plain HTTP."""


class Reply(NamedTuple):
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
            url = urljoin(self.url, target)
            _origin(url)
        except ValueError:
            raise EnvbuildError(f"{self.url} points to no valid address.", _ADMINISTRATOR) from None
        return url


class Connection(Client):
    def __init__(self, cache: Cache, reference: Reference, push: bool) -> None:
        super().__init__(os.environ)
        self.reference = reference
        self._scopes = (f"repository:{reference.repository}:{'pull,push' if push else 'pull'}",)
        self._purpose = f"{'pushing to' if push else 'pulling from'} {reference.repository}"
        self._auth = Authorizer(reference.host, reference.repository, self._ask_for_token)
        self._root = ""
        self._mutex = threading.Lock()
        self.session.get_redirect_target = lambda resp: None  # type: ignore[method-assign]
        self._use_docker_certificates(cache)

    def url(self, path: str) -> str:
        with self._mutex:
            self._root = self._root or self._find_root()
        return f"{self._root}/v2/{self.reference.repository}/{path}"

    def blob(self, digest: str, size: int, start: int = 0) -> Iterator[bytes]:
        """Stops soon after `size`, however much the registry would send."""
        return self.stream(self.url(f"blobs/{digest}"), start, size)

    def call(self, request: Request) -> Reply:
        """`send`, until it is answered."""
        return self.retrying(request.url, lambda: self.send(request))

    def send(self, request: Request, also: Scopes = ()) -> Reply:
        return _read(self._authorized(request, self._scopes + also))

    def refusal(self, reply: Reply, what: str) -> EnvbuildError:
        return EnvbuildError(
            f"{self.reference.host} refused {what}: {self._reason(reply)}.",
            f"Check that {self.reference.name} exists, and its rules on tags, sizes and quota.",
        )

    def get(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        response = self._authorized(Request("GET", url, headers), self._scopes)
        if response.status_code < 300 or response.status_code == 416:
            return response
        reply = _read(response)
        if reply.status == 404:
            blob = url.rpartition("/")[2]
            raise Missing(f"{self.reference.name} has lost {blob}.", "Push the image again.")
        raise self.refusal(reply, "a download")

    def give_up(self, url: str, reason: str, unreachable: bool) -> Unavailable:
        host = self.reference.host
        fix = "Check the registry and the network, then run it again. Finished layers are kept."
        if BAD_CERTIFICATE in reason:
            fix = f"Put its authority in ~/.docker/certs.d/{host}/ca.crt, or name it in SSL_CERT_FILE."
        return Unavailable(f"The registry {host} is not available: {self._auth.scrub(reason)}", fix)

    def _authorized(self, request: Request, scopes: Scopes) -> requests.Response:
        for _ in range(_MAX_CHALLENGES):
            used = self._auth.header(scopes)
            response = self._follow(request, used, self._root)
            if response.status_code not in (401, 403) or _origin(response.url) != _origin(self._root):
                return response
            reply = _read(response)
            if reply.status == 403:
                raise self._auth.denial(f"{self._purpose} ({self._reason(reply)})")
            self._auth.refused(scopes, used, reply.headers.get("WWW-Authenticate", ""))
        raise self._auth.denial(self._purpose)

    def _ask_for_token(self, url: str, login: str | None, form: bytes | None) -> Mapping[str, Any] | None:
        request = Request("POST", url, _FORM, form) if form else Request("GET", url)
        reply = _read(self._follow(request, login, url, secret_body=bool(form)))
        return reply.json if reply.ok else None

    def _follow(
        self, request: Request, login: str | None, owner: str, secret_body: bool = False
    ) -> requests.Response:
        """The login goes to the scheme, host and port of `owner`, and nowhere else."""
        for _ in range(_MAX_REDIRECTS):
            self._require_tls(request.url)
            same_origin = _origin(request.url) == _origin(owner)
            if secret_body and not same_origin:
                raise EnvbuildError(f"{owner} redirects a login to another host.", _ADMINISTRATOR)
            response = self._exchange(request, login if same_origin else None)
            if is_transient(response.status_code):
                raise Transient(self._reason(_read(response)), response=response)
            if not response.is_redirect:
                return response
            request = request._replace(url=_read(response).location)
        raise EnvbuildError(f"{self.reference.host} redirects in a circle.", "Check the registry's name.")

    def _exchange(self, request: Request, login: str | None = None) -> requests.Response:
        cancellation.check()
        try:
            return self.session.request(
                request.method,
                request.url,
                headers={**(request.headers or {}), "Authorization": login},
                data=request.body or None,
                auth=lambda prepared: prepared,  # Keeps requests from putting a netrc login in its place.
                allow_redirects=False,
                stream=True,
                timeout=TIMEOUT if request.method in ("GET", "HEAD", "POST") else _UPLOAD_TIMEOUT,
                verify=self.authorities or True,
                proxies=dict(_DIRECT) if _is_local(request.url) else self.proxies(request.url),
            )
        except requests.ConnectionError as error:
            if re.search("WRONG_VERSION_NUMBER|record layer failure", str(error)):
                fix = f"If you trust the network, write http://{self.reference.name}."
                raise _NoTls(f"{self.reference.host} does not speak HTTPS.", fix) from None
            raise

    def _require_tls(self, url: str) -> None:
        local = _is_local(url) and _is_local(self._root) and self._root.startswith("http:")
        allowed = ("https", "http") if local or self.reference.plain_http else ("https",)
        if urlsplit(url).scheme not in allowed:
            raise EnvbuildError(
                f"{self.reference.host} points to {self._auth.scrub(url)!r}, which is not HTTPS.",
                "Nothing was sent there. A proxy in front of a registry must set X-Forwarded-Proto.",
            )

    def _find_root(self) -> str:
        host = "registry-1.docker.io" if self.reference.host == DOCKER_HUB else self.reference.host
        plain, secure = f"http://{host}", f"https://{host}"

        def probe() -> str:
            try:
                _read(self._exchange(Request("GET", f"{secure}/v2/")))
            except _NoTls:
                return plain
            except requests.ConnectionError:
                if urlsplit(secure).port:
                    raise
                _read(self._exchange(Request("GET", f"{plain}/v2/")))  # Port 80, then.
                return plain
            return secure

        if self.reference.plain_http:
            return plain
        return self.retrying(secure, probe) if _is_local(secure) else secure

    def _use_docker_certificates(self, cache: Cache) -> None:
        if extra := certificate_files(self.reference.host, "*.crt"):
            usual = Path(self.authorities or requests.utils.DEFAULT_CA_BUNDLE_PATH)
            bundle = cache.scratch() / "authorities.pem"
            bundle.write_bytes(b"\n".join(path.read_bytes() for path in (usual, *extra) if path.is_file()))
            self.authorities = str(bundle)
        if clients := certificate_files(self.reference.host, "*.cert"):
            self.session.cert = (str(clients[0]), str(clients[0].with_suffix(".key")))

    def _reason(self, reply: Reply) -> str:
        errors = reply.json.get("errors")
        first = errors[0] if isinstance(errors, list) and errors and isinstance(errors[0], dict) else {}
        said = self._auth.scrub(" ".join(str(first[key]) for key in _ERROR_KEYS if first.get(key)))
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


def _is_local(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")
