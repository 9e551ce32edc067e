"""Sending the blobs that a repository lacks, several at once, each as soon as it is known."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from urllib.parse import urlencode

from envbuild.base.parallel import Pool
from envbuild.base.progress import Progress, human_size
from envbuild.net.http import Transient
from envbuild.net.registry import homes
from envbuild.net.registry.auth import Denied
from envbuild.net.registry.connection import Body, Connection, Reply
from envbuild.oci.model import Layer, digest_of
from envbuild.oci.store import LayerStore

CONNECTIONS = 8
_RESUMABLE_BYTES = 4 << 20
"""A smaller blob goes in the closing request, which saves a round trip."""
_NEWS_EVERY = 100_000_000
_OCTETS = {"Content-Type": "application/octet-stream"}

Content = Callable[[], Iterable[bytes]]


class _DigestRefused(Transient):
    pass


class Uploader:
    def __init__(self, connection: Connection, store: LayerStore, pool: Pool, progress: Progress) -> None:
        self.sent = 0
        """Bytes of blobs, counting any that had to be sent twice."""
        self._connection, self._store, self._pool, self._progress = connection, store, pool, progress
        self._jobs: dict[str, Future[None]] = {}
        self._mutex = threading.Lock()

    def add_layer(self, layer: Layer) -> None:
        self._add(layer.digest, layer.size, partial(self._store.unchecked_blob, layer), layer)

    def add_bytes(self, data: bytes) -> None:
        self._add(digest_of(data), len(data), lambda: [data], None)

    def wait(self) -> None:
        for job in self._jobs.values():
            job.result()
        self._progress.status("")

    def _add(self, digest: str, size: int, content: Content, layer: Layer | None) -> None:
        with self._mutex:
            if digest not in self._jobs:
                self._jobs[digest] = self._pool.ranked(size).submit(
                    self._ensure, digest, size, content, layer
                )

    def _ensure(self, digest: str, size: int, content: Content, layer: Layer | None) -> None:
        connection, cache = self._connection, self._store.cache
        source = homes.sibling(cache, connection.reference, digest) if layer else None
        upload = _Upload(connection, digest, size, source, lambda start: self._counted(content(), start))

        def attempt() -> bool:
            try:
                return upload.attempt()
            except _DigestRefused:
                for _ in self._store.blob(layer) if layer else ():  # Fails if the fault is on this side.
                    pass
                raise

        while not connection.retrying(connection.url("blobs/uploads/"), attempt):
            pass
        if layer:
            homes.remember(cache, connection.reference, digest)

    def _counted(self, pieces: Iterable[bytes], skip: int) -> Iterator[bytes]:
        for piece in pieces:
            if skip < len(piece):
                yield (rest := piece[skip:] if skip > 0 else piece)
                with self._mutex:
                    before, self.sent = self.sent, self.sent + len(rest)
                    if before // _NEWS_EVERY != self.sent // _NEWS_EVERY:
                        self._progress.status(f"Uploaded {human_size(self.sent)}")
            skip -= len(piece)


class _Upload:
    """One blob, sent as Docker does it: no size of chunk suits every registry, so there is one stream."""

    def __init__(
        self,
        connection: Connection,
        digest: str,
        size: int,
        source: str | None,
        pieces_from: Callable[[int], Iterator[bytes]],
    ) -> None:
        self._connection, self._digest, self._size = connection, digest, size
        self._source, self._pieces_from = source, pieces_from
        self._location = ""
        self._offset = self._furthest = 0
        self._broken = False

    def attempt(self) -> bool:
        """True once the blob is there. False if a broken attempt proves to have got further."""
        if self._broken:
            self._locate()
            self._broken = False
            if self._offset > self._furthest:
                self._furthest = self._offset
                return False
        if not self._location and self._begin():
            return True
        self._broken = True
        body = Body(self._size - self._offset, partial(self._pieces_from, self._offset))
        streamed = self._size >= _RESUMABLE_BYTES
        if streamed and body:
            span = {"Content-Range": f"{self._offset}-{self._size - 1}"} if self._offset else {}
            self._location = self._send("PATCH", self._location, body, span).location
        closing = f"{self._location}{'&' if '?' in self._location else '?'}digest={self._digest}"
        self._send("PUT", closing, None if streamed else body, {})
        return True

    def _begin(self) -> bool:
        """Opens an upload, unless the repository has the blob or can mount it."""
        connection = self._connection
        if connection.send("HEAD", connection.url(f"blobs/{self._digest}")).ok:
            return True
        reply = self._mount()
        if reply and reply.status == 201:
            return True
        if not (reply and reply.ok):
            reply = connection.send("POST", connection.url("blobs/uploads/"))
        if not reply.ok:
            raise connection.refusal(reply, "an upload")
        self._location, self._offset = reply.location, 0
        return False

    def _mount(self) -> Reply | None:
        if not self._source:
            return None
        query = urlencode({"mount": self._digest, "from": self._source})
        url = self._connection.url(f"blobs/uploads/?{query}")
        try:
            return self._connection.send("POST", url, also=(f"repository:{self._source}:pull",))
        except Denied:
            return None

    def _locate(self) -> None:
        """Asks how much arrived. Where a registry cannot say, the blob starts again."""
        resumable = self._location and self._size >= _RESUMABLE_BYTES
        reply = self._connection.send("GET", self._location) if resumable else None
        self._location, self._offset = "", 0
        # "0-0" stands for nothing as well as for one byte.
        span = (
            reply
            and reply.ok
            and re.fullmatch(r"(?:bytes=)?0-([1-9]\d{0,18})", reply.headers.get("Range", ""))
        )
        if reply and span and int(span[1]) < self._size:
            self._location, self._offset = reply.location, int(span[1]) + 1

    def _send(self, method: str, url: str, body: Body | None, headers: dict[str, str]) -> Reply:
        reply = self._connection.send(method, url, _OCTETS | headers, body)
        if reply.ok:
            return reply
        self._location = ""
        refusal = self._connection.refusal(reply, f"the blob {self._digest[:19]}")
        if b"DIGEST_INVALID" in reply.body:
            raise _DigestRefused(refusal.cause)
        if reply.status in (404, 416) or b"BLOB_UPLOAD_INVALID" in reply.body:  # It lost track.
            raise Transient(refusal.cause)
        raise refusal
