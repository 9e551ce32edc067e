"""Sending the blobs that a repository lacks, several at once, each as soon as it is known."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import urlencode

from envbuild.base.parallel import Pool
from envbuild.base.progress import Advance, Progress, human_size
from envbuild.net.http import Transient
from envbuild.net.registry import mounts
from envbuild.net.registry.auth import Denied, with_query
from envbuild.net.registry.connection import Body, Connection, Reply, Request
from envbuild.oci.model import Layer, digest_of
from envbuild.oci.pieces import drain, skipping
from envbuild.oci.store import LayerStore

CONNECTIONS = 8
_RESUMABLE_BYTES = 4 << 20
"""A smaller blob goes in the closing request, which saves a round trip."""
_STATUS_EVERY = 100_000_000
_OCTETS = {"Content-Type": "application/octet-stream"}


class Uploader:
    def __init__(self, connection: Connection, store: LayerStore, pool: Pool, progress: Progress) -> None:
        self.sent = 0
        """Bytes of blobs, counting any that had to be sent twice."""
        self._connection = connection
        self._store = store
        self._pool = pool
        self._progress = progress
        self._uploads: dict[str, Future[None]] = {}
        self._mutex = threading.Lock()
        self._line = threading.Lock()

    def add_layer(self, layer: Layer) -> None:
        self._add(layer.digest, layer.size, partial(self._send_layer, layer))

    def add_bytes(self, data: bytes) -> None:
        upload = _Upload(self._connection, digest_of(data), len(data), lambda: [data], self._count)
        self._add(upload.digest, upload.size, upload.run)

    def wait(self) -> None:
        for upload in self._uploads.values():
            upload.result()
        self._progress.status("")

    def _add(self, digest: str, size: int, send: Callable[[], None]) -> None:
        with self._mutex:
            if digest not in self._uploads:
                self._uploads[digest] = self._pool.ranked(size).submit(send)

    def _send_layer(self, layer: Layer) -> None:
        store, reference = self._store, self._connection.reference
        content = partial(store.unchecked_blob, layer)
        upload = _Upload(self._connection, layer.digest, layer.size, content, self._count)
        upload.source = mounts.source(store.cache, reference, layer.digest)
        upload.check = lambda: drain(store.blob(layer))
        upload.line = self._line
        upload.run()
        mounts.remember(store.cache, reference, layer.digest)

    def _count(self, amount: int) -> None:
        with self._mutex:
            self.sent += amount
            if self.sent % _STATUS_EVERY < amount:
                self._progress.status(f"Uploaded {human_size(self.sent)}")


@dataclass
class _Upload:
    """One blob, sent as Docker does it: no size of chunk suits every registry, so there is one stream."""

    connection: Connection
    digest: str
    size: int
    content: Callable[[], Iterable[bytes]]
    count: Advance
    source: str | None = None
    """A repository to mount it from."""
    check: Callable[[], None] = lambda: None
    """Fails if the content is damaged on this side."""
    line: AbstractContextManager[object] = field(default_factory=nullcontext)
    """Held while a large blob is sent again from its start."""
    _location: str = ""
    _offset: int = 0
    _furthest: int = 0
    _broken: bool = False

    def run(self) -> None:
        while not self.connection.retrying(self.connection.url("blobs/uploads/"), self._attempt):
            pass

    def _attempt(self) -> bool:
        """True once the blob is there. False if a broken attempt proves to have got further."""
        was_broken = self._broken
        if was_broken:
            self._locate()
            self._broken = False
            if self._offset > self._furthest:
                self._furthest = self._offset
                return False
        # GHCR ends an upload after ten minutes and cannot resume it. Alone on a slow link, it may fit in.
        starts_again = was_broken and not self._offset and self.size >= _RESUMABLE_BYTES
        with self.line if starts_again else nullcontext():
            return self._finish()

    def _finish(self) -> bool:
        if not self._location and self._begin():
            return True
        self._broken = True
        body = Body(self.size - self._offset, self._rest)
        streamed = self.size >= _RESUMABLE_BYTES
        if streamed and body:
            span = {"Content-Range": f"{self._offset}-{self.size - 1}"} if self._offset else {}
            self._location = self._send("PATCH", self._location, body, span).location
        self._send("PUT", with_query(self._location, f"digest={self.digest}"), None if streamed else body, {})
        return True

    def _rest(self) -> Iterator[bytes]:
        for piece in skipping(self._offset, self.content()):
            yield piece
            self.count(len(piece))

    def _begin(self) -> bool:
        """Opens an upload, unless the repository has the blob or can mount it."""
        connection = self.connection
        if connection.send(Request("HEAD", connection.url(f"blobs/{self.digest}"))).ok:
            return True
        url = connection.url("blobs/uploads/")
        reply = None
        if self.source:
            mount = Request("POST", with_query(url, urlencode({"mount": self.digest, "from": self.source})))
            with suppress(Denied):
                reply = connection.send(mount, also=(f"repository:{self.source}:pull",))
        if reply is None or not reply.ok:
            reply = connection.send(Request("POST", url))
        elif reply.status == 201:
            return True
        if not reply.ok:
            raise connection.refusal(reply, "an upload")
        self._location = reply.location
        return False

    def _locate(self) -> None:
        """Asks how much arrived. Where a registry cannot say, the blob starts again."""
        if self._location and self.size >= _RESUMABLE_BYTES:
            reply = self.connection.send(Request("GET", self._location))
            # "0-0" stands for nothing as well as for one byte.
            span = re.fullmatch(r"(?:bytes=)?0-([1-9]\d{0,18})", reply.headers.get("Range", ""))
            if reply.ok and span and int(span[1]) < self.size:
                self._location, self._offset = reply.location, int(span[1]) + 1
                return
        self._location, self._offset = "", 0

    def _send(self, method: str, url: str, body: Body | None, headers: dict[str, str]) -> Reply:
        reply = self.connection.send(Request(method, url, _OCTETS | headers, body))
        if reply.ok:
            return reply
        self._location = ""
        refusal = self.connection.refusal(reply, f"the blob {self.digest[:19]}")
        if b"DIGEST_INVALID" in reply.body:
            self.check()
        # It was damaged on its way, or the registry lost track.
        if reply.status in (404, 416) or re.search(b"DIGEST_INVALID|BLOB_UPLOAD_INVALID", reply.body):
            raise Transient(refusal.cause)
        raise refusal
