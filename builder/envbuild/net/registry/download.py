"""Bringing layers into the cache. One pass saves, hashes, inflates and unpacks each as it arrives."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from envbuild.base.errors import EnvbuildError
from envbuild.base.parallel import ahead, workers
from envbuild.base.progress import Advance, Progress
from envbuild.net.partial import PartialFile
from envbuild.net.registry import mounts
from envbuild.net.registry.connection import Connection
from envbuild.net.registry.manifests import CorruptError
from envbuild.oci.model import Layer
from envbuild.oci.pieces import drain, tapped
from envbuild.oci.reading import UNREADABLE, inflated
from envbuild.oci.store import LayerStore
from envbuild.oci.tar import UnsafePathError
from envbuild.oci.unpack import extract

CONNECTIONS = 6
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
        for chunk in tapped(connection.blob(layer.digest, layer.size), digest.update):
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
    with cache.exclusive(layer.digest):
        if store.has(layer):
            return advance(layer.size)
        for _ in range(_ATTEMPTS):
            tree = cache.scratch() / "tree" if unpack and not store.tree_path(layer).is_dir() else None
            draft = PartialFile(cache, layer.digest, advance, read_soon=False)
            diff_id = _receive(connection, layer, draft, tree)
            if (draft.digest, draft.size, diff_id) == (layer.digest, layer.size, layer.diff_id):
                store.adopt(layer, draft.path, tree)
                return mounts.remember(cache, connection.reference, layer.digest)
            draft.discard()
            if draft.digest == layer.digest:
                raise EnvbuildError(
                    f"The layer {layer.name} in {connection.reference.name} does not unpack to what the "
                    "image's config says.",
                    "Nothing of it was kept. Do not use that image.",
                )
    raise CorruptError(connection, f"The layer {layer.name}")


def _receive(connection: Connection, layer: Layer, draft: PartialFile, tree: Path | None) -> str | None:
    """Completes the draft. Returns its diff id, if it can be read."""
    blob = draft.read(connection.blob(layer.digest, layer.size, draft.resumed_at))
    diff_hash = hashlib.sha256()
    diff_id = unsafe = None
    with closing(blob), closing(ahead(blob)) as pieces:
        try:
            with closing(ahead(inflated(pieces))) as tar:
                if tree:
                    extract(tapped(tar, diff_hash.update), tree)
                else:
                    drain(tapped(tar, diff_hash.update))
            diff_id = f"sha256:{diff_hash.hexdigest()}"
        except UnsafePathError as error:
            unsafe = error
        except UNREADABLE:
            pass
        drain(pieces)
    if unsafe and draft.digest == layer.digest:
        raise unsafe
    return diff_id
