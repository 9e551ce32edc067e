"""A package index and file server on loopback, which can misbehave on request."""

import base64
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Server:
    """Serves `folder` as files, and its wheels as a simple index under /simple."""

    def __init__(self, folder):
        self.folder = folder
        self.requests = []
        # For the next file requests: a status, (status, headers), ("drop", n), ("stall", n) or "no-range".
        self.faults = []
        self.login = None
        self.gives_hashes = False
        self.stalled, self.release = threading.Event(), threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.release.set()
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        owner, path = self.server.owner, unquote(self.path.partition("?")[0])
        owner.requests.append((path, self.headers))
        if (
            owner.login
            and self.headers["Authorization"] != f"Basic {base64.b64encode(owner.login.encode()).decode()}"
        ):
            return self._send(401, b"", {"WWW-Authenticate": "Basic"})
        if path.startswith("/simple/"):
            wheels = sorted(owner.folder.glob(f"{path.split('/')[2].replace('-', '_')}-*"))
            marks = {w: f"#sha256={sha256(w.read_bytes()).hexdigest()}" for w in wheels if owner.gives_hashes}
            page = "".join(f'<a href="../../{w.name}{marks.get(w, "")}">{w.name}</a>' for w in wheels)
            return self._send(200 if wheels else 404, page.encode(), {"Content-Type": "text/html"})
        file = owner.folder / path.lstrip("/")
        if not file.is_file():
            return self._send(404, b"")
        fault = owner.faults.pop(0) if owner.faults else None
        if isinstance(fault, int):
            return self._send(fault, b"")
        if isinstance(fault, tuple) and isinstance(fault[0], int):
            return self._send(fault[0], b"", fault[1])
        data, wanted = file.read_bytes(), self.headers["Range"] or ""
        first = wanted.removeprefix("bytes=").partition("-")[0]
        if wanted.endswith("-") and fault != "no-range":
            span = {"Content-Range": f"bytes {first}-{len(data) - 1}/{len(data)}"}
            return self._send(206, data[int(first) :], span, fault)
        return self._send(200, data, fault=fault)

    do_HEAD = do_GET

    def _send(self, status, body, headers=None, fault=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        kind, count = fault if isinstance(fault, tuple) else (None, len(body))
        if self.command == "GET":
            self.wfile.write(body[:count])
        if kind == "stall":
            self.server.owner.stalled.set()
            self.server.owner.release.wait(120)
