"""Debian's docker-registry on loopback, a token service for it, and a proxy that misbehaves on request."""

import base64
import http.client
import json
import socket
import ssl
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import bcrypt
import jwt
import trustme

USER, PASSWORD, REFRESH_TOKEN = "robot", "s3cret:pass-w0rd", "refresh-0123456789"
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
_LEEWAY = 60  # The registry takes a token for this long after it expires.


class Certificates:
    def __init__(self, folder):
        self.authority, self.chain, self.key = folder / "ca.crt", folder / "server.pem", folder / "key.pem"
        authority = trustme.CA()
        self.leaf = authority.issue_cert("127.0.0.1", "localhost")
        authority.cert_pem.write_to_path(self.authority)
        self.leaf.cert_chain_pems[0].write_to_path(self.chain)
        self.leaf.private_key_pem.write_to_path(self.key)


class Registry:
    """`login` is None, "basic", or a `Tokens`."""

    def __init__(self, folder, certificates=None, login=None):
        folder.mkdir()
        self.folder = folder
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.host = f"127.0.0.1:{self.port}"
        settings = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
            "http": {"addr": self.host, "secret": "the same after a restart"},
        }
        if certificates:
            settings["http"]["tls"] = {"certificate": str(certificates.chain), "key": str(certificates.key)}
        if login == "basic":
            hashed = bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()
            (folder / "htpasswd").write_text(f"{USER}:{hashed}\n")
            settings["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}}
        elif login:
            names = {"service": "registry", "issuer": "tests"}
            settings["auth"] = {"token": {"realm": login.realm, "rootcertbundle": login.authority, **names}}
        (folder / "config.yml").write_text(json.dumps(settings))
        self.start()

    def start(self):
        with (self.folder / "log").open("a") as log:
            command = ["docker-registry", "serve", self.folder / "config.yml"]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        deadline = time.monotonic() + 60
        while True:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            assert self._process.poll() is None and time.monotonic() < deadline, self.folder / "log"
            time.sleep(0.02)

    def close(self):
        self._process.kill()
        self._process.wait()

    def blob(self, digest):
        name = digest.removeprefix("sha256:")
        return self.folder / f"data/docker/registry/v2/blobs/sha256/{name[:2]}/{name}/data"

    def tags(self, repository):
        """Each tag's digest."""
        folder = self.folder / f"data/docker/registry/v2/repositories/{repository}/_manifests/tags"
        return {path.parents[1].name: path.read_text() for path in folder.glob("*/current/link")}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.answer(self)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_GET

    def body(self, size=None):
        return self.rfile.read(int(self.headers["Content-Length"] or 0) if size is None else size)

    def reply(self, status, headers=(), body=b"", cut=None):
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut] if self.command != "HEAD" else b"")
        self.close_connection |= cut is not None
        return True

    def drop(self):
        self.close_connection = True
        return True


class Service(ThreadingHTTPServer):
    """Calls `answer` with each request."""

    request_queue_size = 64

    def __init__(self, answer=None, certificates=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer or self.answer
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificates.leaf.configure_cert(context)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if certificates else 'http'}://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *_):
        """Clients hang up, as they should."""

    def close(self):
        self.shutdown()
        self.server_close()


class Tokens(Service):
    """Grants whatever the user asks, but for `forbidden` repositories. Anyone may pull from `public/`."""

    def __init__(self, certificates, tls=True):
        super().__init__(certificates=certificates if tls else None)
        self.realm, self.authority = f"{self.url}/token", str(certificates.authority)
        self.issued, self.forbidden = [], set()
        self.lifetime = 3600  # The answer claims an hour, whatever this is.
        self._key = certificates.key.read_bytes()
        self._chain = [base64.b64encode(ssl.PEM_cert_to_DER_cert(certificates.chain.read_text())).decode()]

    def answer(self, request):
        fields = parse_qs(request.body().decode() or request.path.partition("?")[2])
        if "password" in fields:  # containerd then asks again, with basic authentication.
            return request.reply(404)
        login = request.headers["Authorization"] or fields.get("refresh_token", [None])[0]
        if login not in (None, f"Basic {BASIC}", REFRESH_TOKEN):
            return request.reply(401)
        wanted = [scope.split(":") for scope in " ".join(fields.get("scope", [])).split()]
        access = [
            {"type": kind, "name": name, "actions": actions.split(",") if login else ["pull"]}
            for kind, name, actions in wanted
            if (login or name.startswith("public/")) and name not in self.forbidden
        ]
        expiry = int(time.time()) + self.lifetime - _LEEWAY
        claims = {"iss": "tests", "aud": "registry", "sub": USER, "nbf": 0, "exp": expiry, "access": access}
        self.issued.append(token := jwt.encode(claims, self._key, "ES256", {"x5c": self._chain}))
        name = "access_token" if request.command == "POST" else "token"
        return request.reply(200, body=json.dumps({name: token, "expires_in": 3600}).encode())


class Proxy(Service):
    """Stands before a plain registry. `fault` sees each request first, and returns True if it answered."""

    def __init__(self, registry):
        super().__init__()
        self.registry, self.requests = registry, []
        self.fault = lambda request: False

    def answer(self, request):
        self.requests.append(request_line := [request.command, request.path, request.headers, None])
        if not self.fault(request):
            request_line[3] = (answer := self.forward(request))[0]
            request.reply(*answer)

    def forward(self, request, body=None, path=None):
        """The registry's status, headers and body."""
        body = request.body() if body is None else body
        upstream = http.client.HTTPConnection("127.0.0.1", self.registry.port)
        try:
            headers = {**dict(request.headers), "Content-Length": len(body)}
            upstream.request(request.command, path or request.path, body, headers)
            response = upstream.getresponse()
            kept = {name: value for name, value in response.getheaders() if name != "Transfer-Encoding"}
            return response.status, kept, response.read()
        finally:
            upstream.close()

    def seen(self, method, part=""):
        return [line for line in self.requests if line[0] == method and part in line[1]]
