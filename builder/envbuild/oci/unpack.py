"""An image as a folder. Each layer is unpacked once, and roots share its files through hard links."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from envbuild.base.parallel import ahead, cores, workers
from envbuild.base.progress import Advance, Progress, ignore
from envbuild.oci import wholeness
from envbuild.oci.model import Image, Layer
from envbuild.oci.pieces import drain, tapped
from envbuild.oci.reading import UNREADABLE, entries, inflated
from envbuild.oci.store import LayerStore
from envbuild.oci.tree import Tree


def root_of(image: Image, store: LayerStore, progress: Progress) -> Path:
    """The image's root file system. It is shared, so nothing may write to it."""
    cache = store.cache
    root = cache.entry("roots", image.id)
    if wholeness.is_whole(root):
        return root
    packed = sum(layer.size for layer in image.layers if not store.tree_path(layer).is_dir())
    with progress.bar("Unpacking", packed) as advance, workers(cores()) as pool:
        by_size = sorted(image.layers, key=lambda layer: -layer.size)
        pool.map(lambda layer: tree_of(layer, store, advance), by_size)
    tree = Tree(cache.scratch() / "root")
    for layer in image.layers:
        tree.overlay(store.tree_path(layer))
    wholeness.publish(cache, tree.root, root)
    return root


def tree_of(layer: Layer, store: LayerStore, advance: Advance = ignore) -> Path:
    path = store.tree_path(layer)
    with store.cache.exclusive(layer.diff_id):
        if not wholeness.is_whole(path):
            draft = store.cache.scratch() / "tree"
            try:
                blob = tapped(store.blob(layer), lambda chunk: advance(len(chunk)))
                with closing(ahead(inflated(blob))) as tar:
                    extract(tar, draft)
            except UNREADABLE:
                raise store.discard(layer) from None
            wholeness.publish(store.cache, draft, path)
    return path


def extract(tar: Iterable[bytes], folder: Path) -> None:
    tree = Tree(folder)
    pieces = iter(tar)
    for entry, content in entries(pieces):
        tree.add(entry, content)
    drain(pieces)  # Checksums are at the very end.
