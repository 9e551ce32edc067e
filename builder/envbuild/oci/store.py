"""Layers in the cache: made once for each key or pulled, read back as blobs, and unpacked on demand."""

import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild.base import cancellation, files
from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.oci import wholeness
from envbuild.oci.model import Image, Layer, digest_of
from envbuild.oci.recipe import RecipeWriter, read_recipe

if TYPE_CHECKING:
    from envbuild.oci.writer import LayerWriter


class LayerStore:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache

    def find(self, key: str) -> Layer | None:
        """The layer that was made for this key, if all that it needs is still here."""
        try:
            record = json.loads(self.cache.entry("layers", key).read_bytes())
            layer = Layer(**record["layer"])
            whole = all(
                self.cache.entry(*path.split("/")).stat().st_size == size
                for path, size in record["needs"].items()
            )
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return layer if whole else None

    def make(self, key: str, name: str, fill: Callable[["LayerWriter"], None], unpack: bool) -> Layer:
        from envbuild.oci.tree import Tree
        from envbuild.oci.writer import LayerWriter

        cache = self.cache
        with cache.exclusive(key):
            if found := self.find(key):
                return found
            folder = cache.scratch()
            with (folder / "recipe").open("wb", buffering=files.CHUNK) as file:
                recipe = RecipeWriter(file)
                writer = LayerWriter(recipe, Tree(folder / "tree") if unpack else None)
                fill(writer)
                writer.close()
            digest = f"sha256:{recipe.hash.hexdigest()}"
            layer = Layer(name, digest, recipe.size, f"sha256:{writer.diff_hash.hexdigest()}")
            cache.publish(folder / "recipe", self._recipe(layer))
            if writer.tree:
                wholeness.publish(cache, writer.tree.root, self.tree_path(layer))
            needed = [self._recipe(layer), *map(cache.file, recipe.sources)]
            self._record(layer, needed, _content_key(layer), key)
            cache.file(digest).unlink(missing_ok=True)  # A pulled copy would hold the wheels' bytes again.
            return layer

    def has(self, layer: Layer) -> bool:
        """Whether this blob is here, and is known to unpack to this diff id."""
        return self.find(_content_key(layer)) is not None

    def adopt(self, layer: Layer, blob: Path, tree: Path | None) -> None:
        """Takes in a pulled layer whose digest and diff id have been checked."""
        self.cache.publish(blob, self.cache.file(layer.digest))
        if tree:
            wholeness.publish(self.cache, tree, self.tree_path(layer))
        self._record(layer, [self.cache.file(layer.digest)], _content_key(layer))

    def keep(self, image: Image) -> None:
        """Lets `image` find a pulled image again."""
        files.write(self.cache.file(image.id), image.config)
        files.write(self.cache.file(image.digest), image.manifest)

    def image(self, digest: str) -> Image | None:
        """The pulled image with this manifest, if all of it is still here."""
        try:
            manifest = self.cache.file(digest).read_bytes()
            if digest_of(manifest) != digest:
                return None
            config_digest = json.loads(manifest)["config"]["digest"]
            image = Image.parse(manifest, self.cache.file(config_digest).read_bytes())
        except (OSError, ValueError, KeyError):
            return None
        return image if image.id == config_digest and all(map(self.has, image.layers)) else None

    def blob(self, layer: Layer) -> Iterator[bytes]:
        """The layer's gzip file. If the cache is damaged, this fails before the last piece."""
        digest = hashlib.sha256()
        held = b""
        for chunk in self.unchecked_blob(layer):
            digest.update(chunk)
            if held:
                yield held
            held = chunk
        if f"sha256:{digest.hexdigest()}" != layer.digest:
            raise self.discard(layer)
        yield held

    def unchecked_blob(self, layer: Layer) -> Iterator[bytes]:
        """The same, for a receiver that checks the digest itself. Only the size is checked here."""
        left = layer.size
        for chunk in self._read(layer):
            cancellation.check()
            left -= len(chunk)
            if left < 0:
                break
            yield chunk
        if left:
            raise self.discard(layer)

    def discard(self, layer: Layer) -> EnvbuildError:
        """Drops a damaged layer, and returns the error that says so."""
        self._recipe(layer).unlink(missing_ok=True)
        self.cache.file(layer.digest).unlink(missing_ok=True)
        return EnvbuildError(f"The cached layer {layer.name} was damaged.", "It is dropped; run this again.")

    def tree_path(self, layer: Layer) -> Path:
        return self.cache.entry("trees", layer.diff_id)

    def _recipe(self, layer: Layer) -> Path:
        return self.cache.entry("recipes", layer.digest)

    def _read(self, layer: Layer) -> Iterator[bytes]:
        try:
            pulled = self.cache.file(layer.digest).open("rb")
        except FileNotFoundError:
            yield from read_recipe(self._recipe(layer), self.cache)
        else:
            with pulled:
                yield from files.chunks(pulled)

    def _record(self, layer: Layer, needed: list[Path], *keys: str) -> None:
        needs = {str(path.relative_to(self.cache.root)): path.stat().st_size for path in needed}
        record = files.canonical_json({"layer": vars(layer), "needs": needs})
        for key in keys:
            files.write(self.cache.entry("layers", key), record)


def _content_key(layer: Layer) -> str:
    return files.fingerprint(layer.digest, layer.size, layer.diff_id)
