"""A package index on loopback that gives upload times, with releases made on the spot."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.wheels import make_wheel

_BACKEND = """
import os, shutil
{code}
def build_wheel(folder, *_, **__):
    return os.path.basename(shutil.copy({wheel!r}, folder))
"""


class DatedIndex:
    def __init__(self, folder):
        self.folder = folder
        self.files = defaultdict(list)
        self.requests = []
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._http.shutdown()
        self._http.server_close()

    def wheel(self, name, version, day, *requires, tag="py3-none-any", **listing):
        path = make_wheel(self.folder, name, version, requires=requires)
        self._list(name, path.rename(str(path).replace("py3-none-any", tag)), day, listing)

    def sdist(self, name, version, day, *requires, static=True, code="", **listing):
        """Its backend runs `code`, and needs nothing. Unless `static`, only the backend tells `requires`."""
        wheel = make_wheel(self.folder / "inside", name, version, requires=requires)
        stem = wheel.name.removesuffix("-py3-none-any.whl")
        members = {
            "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n',
            "own.py": _BACKEND.format(code=code, wheel=wheel.name),
            wheel.name: wheel.read_bytes(),
        }
        if static:
            with zipfile.ZipFile(wheel) as archive:
                text = archive.read(f"{stem}.dist-info/METADATA")
            members["PKG-INFO"] = text.replace(b"Metadata-Version: 2.1", b"Metadata-Version: 2.3")
        with tarfile.open(self.folder / f"{stem}.tar.gz", "w:gz") as archive:
            for path, content in members.items():
                data = content.encode() if isinstance(content, str) else content
                member = tarfile.TarInfo(f"{stem}/{path}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        self._list(name, self.folder / f"{stem}.tar.gz", day, listing)

    def _list(self, name, path, day, listing):
        entry = {
            "filename": path.name,
            "url": f"{self.url}/files/{path.name}",
            "hashes": {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()},
            "size": path.stat().st_size,
            **({"upload-time": f"{day}-01T00:00:00Z"} if day else {}),
        }
        self.files[name].append(entry | {key.replace("_", "-"): value for key, value in listing.items()})


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        owner = self.server.owner
        owner.requests.append(self.path)
        kind, _, name = self.path.strip("/").partition("/")
        body, content_type = b"", "application/octet-stream"
        if kind == "simple" and owner.files.get(name):
            page = {"meta": {"api-version": "1.1"}, "name": name, "files": owner.files[name]}
            body, content_type = json.dumps(page).encode(), "application/vnd.pypi.simple.v1+json"
        elif kind == "files" and (owner.folder / name).is_file():
            body = (owner.folder / name).read_bytes()
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET
