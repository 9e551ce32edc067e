"""An image as one tar, which is both an OCI layout and what `docker load` reads."""

from collections.abc import Iterator

from envbuild.base.files import canonical_json
from envbuild.base.progress import Progress
from envbuild.oci import tar
from envbuild.oci.model import MANIFEST_TYPE, Image, descriptor
from envbuild.oci.store import LayerStore


def archive(image: Image, tag: str, store: LayerStore, progress: Progress, skip: int = 0) -> Iterator[bytes]:
    """The tar, piece by piece, without the first `skip` layers for a reader that has them."""
    # containerd wants the name in full, as Docker expands it.
    names = {
        "io.containerd.image.name": f"docker.io/library/{tag}",
        "org.opencontainers.image.ref.name": tag.rpartition(":")[2],
    }
    manifest = descriptor(MANIFEST_TYPE, image.manifest)
    for_docker = {
        "Config": _path(image.id),
        "RepoTags": [tag],
        "Layers": [_path(x.digest) for x in image.layers],
    }
    documents = {
        "oci-layout": canonical_json({"imageLayoutVersion": "1.0.0"}),
        "index.json": canonical_json({"schemaVersion": 2, "manifests": [manifest | {"annotations": names}]}),
        "manifest.json": canonical_json([for_docker]),
        _path(image.digest): image.manifest,
        _path(image.id): image.config,
    }
    for folder in ("blobs", "blobs/sha256"):
        yield tar.header(tar.Entry(folder, tar.DIRECTORY, 0o755))
    for path, data in documents.items():
        yield from tar.member(tar.Entry(path, size=len(data)), (data,))
    layers = image.layers[skip:]
    with progress.bar("Exporting", sum(layer.size for layer in layers)) as advance:
        for layer in layers:
            for piece in tar.member(tar.Entry(_path(layer.digest), size=layer.size), store.blob(layer)):
                advance(len(piece))
                yield piece
    yield tar.END


def _path(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"
