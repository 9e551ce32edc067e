"""Bringing layers into the cache. One pass saves, hashes, inflates and unpacks each as it arrives."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from envbuild.base import cancellation
from envbuild.base.errors import EnvbuildError
from envbuild.base.files import chunks, forget
from envbuild.base.parallel import ahead, workers
from envbuild.base.progress import Advance, Progress
from envbuild.net.registry import homes
from envbuild.net.registry.connection import Connection
from envbuild.net.registry.manifests import CorruptError
from envbuild.oci.model import Layer
from envbuild.oci.reading import UNREADABLE, inflated
from envbuild.oci.store import LayerStore
from envbuild.oci.tar import UnsafePathError
from envbuild.oci.unpack import extract

CONNECTIONS = 6
_FORGET_EVERY = 32 << 20
_ATTEMPTS = 2  # The fault may lie in what an earlier run left, or on the way.


def download_layers(
    connection: Connection, layers: Sequence[Layer], store: LayerStore, progress: Progress, unpack: bool
) -> int:
    """Fetches those that the store lacks, and returns their size."""
    missing = sorted({layer for layer in layers if not store.has(layer)}, key=lambda layer: -layer.size)
    size = sum(layer.size for layer in missing)
    with progress.bar("Pulling", size) as advance, workers(CONNECTIONS) as pool:
        pool.map(lambda layer: _download(connection, layer, store, advance, unpack), missing)
    return size


def check_layers(
    connection: Connection, layers: Sequence[Layer], store: LayerStore, progress: Progress
) -> None:
    """Reads the registry's copy of each layer, and keeps nothing."""

    def check(layer: Layer) -> None:
        digest = hashlib.sha256()
        for chunk in _remote(connection, layer, 0, store):
            digest.update(chunk)
            advance(len(chunk))
        if f"sha256:{digest.hexdigest()}" != layer.digest:
            raise CorruptError(connection, f"The layer {layer.name}")

    size = sum(layer.size for layer in layers)
    with progress.bar("Reading", size) as advance, workers(CONNECTIONS) as pool:
        pool.map(check, layers)


def _download(
    connection: Connection, layer: Layer, store: LayerStore, advance: Advance, unpack: bool
) -> None:
    cache = store.cache
    draft = cache.entry("partial", layer.digest)
    draft.parent.mkdir(parents=True, exist_ok=True)
    with cache.exclusive(layer.digest):
        if store.has(layer):
            return advance(layer.size)
        for _ in range(_ATTEMPTS):
            tree = cache.scratch() / "tree" if unpack and not store.tree_path(layer).is_dir() else None
            with draft.open("a+b") as file:
                digest, diff_id = _receive(connection, layer, store, file, tree, advance)
                size = file.tell()
            if (digest, size, diff_id) == (layer.digest, layer.size, layer.diff_id):
                store.adopt(layer, draft, tree)
                return homes.remember(cache, connection.reference, layer.digest)
            draft.unlink()
            advance(-size)
            if digest == layer.digest:
                raise EnvbuildError(
                    f"The layer {layer.name} in {connection.reference.name} does not unpack to what the "
                    "image's config says.",
                    "Nothing of it was kept. Do not use that image.",
                )
    raise CorruptError(connection, f"The layer {layer.name}")


def _receive(
    connection: Connection,
    layer: Layer,
    store: LayerStore,
    file: BinaryIO,
    tree: Path | None,
    advance: Advance,
) -> tuple[str, str | None]:
    """Carries on from the end of `file`. Returns the digest and, if it can be read, the diff id."""
    packed, unpacked = hashlib.sha256(), hashlib.sha256()

    def rest() -> Iterator[bytes]:
        for chunk in _remote(connection, layer, file.tell(), store):
            file.write(chunk)
            # The blob is not read again soon, so its pages can serve the files that it unpacks to.
            if file.tell() % _FORGET_EVERY < len(chunk):
                forget(file)
            yield chunk

    def blob() -> Iterator[bytes]:
        file.seek(0)
        for chunk in _hashed(chain(chunks(file), rest()), packed.update):
            advance(len(chunk))
            yield chunk

    diff_id = unsafe = None
    with closing(ahead(blob())) as pieces:
        try:
            with closing(ahead(inflated(pieces))) as tar:
                if tree:
                    extract(_hashed(tar, unpacked.update), tree)
                else:
                    _drain(_hashed(tar, unpacked.update))
            diff_id = f"sha256:{unpacked.hexdigest()}"
        except UnsafePathError as error:
            unsafe = error
        except UNREADABLE:
            pass
        _drain(pieces)
    digest = f"sha256:{packed.hexdigest()}"
    if unsafe and digest == layer.digest:
        raise unsafe
    return digest, diff_id


def _remote(connection: Connection, layer: Layer, position: int, store: LayerStore) -> Iterator[bytes]:
    """Stops soon after the layer's size, however much the registry would send."""
    if position < layer.size:
        for chunk in connection.stream(connection.url(f"blobs/{layer.digest}"), position):
            cancellation.check()
            yield chunk
            if (position := position + len(chunk)) > layer.size:
                return


def _hashed(pieces: Iterator[bytes], update: Callable[[bytes], None]) -> Iterator[bytes]:
    for piece in pieces:
        update(piece)
        yield piece


def _drain(pieces: Iterator[bytes]) -> None:
    for _ in pieces:
        pass
