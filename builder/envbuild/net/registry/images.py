"""Any published image, such as a profile's base: pinning it, and pulling it by its pin."""

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.base.progress import Progress
from envbuild.net.registry.connection import Connection
from envbuild.net.registry.download import download_layers
from envbuild.net.registry.manifests import find_image
from envbuild.oci.model import Image
from envbuild.oci.reference import Reference
from envbuild.oci.store import LayerStore


def resolve(reference: str, architecture: str, cache: Cache) -> str:
    """The digest of the manifest for Linux on `architecture`, such as amd64, behind a tag or an index."""
    with Connection(cache, Reference.parse(reference), push=False) as connection:
        return _require(connection, architecture).digest


def pull_image(
    reference: str,
    digest: str,
    architecture: str,
    store: LayerStore,
    progress: Progress,
    unpack: bool = False,
) -> Image:
    """The image with this digest from the reference's repository. Once cached, it needs no network."""
    if cached := store.image(digest):
        return cached
    with Connection(store.cache, Reference.parse(reference).at(digest), push=False) as connection:
        image = _require(connection, architecture)
        download_layers(connection, image.layers, store, progress, unpack)
    store.keep(image)
    return image


def _require(connection: Connection, architecture: str) -> Image:
    version = connection.reference.version or "latest"
    if image := find_image(connection, version, architecture):
        return image
    raise EnvbuildError(f"{connection.reference.at(version)} does not exist.", "Check the name and the tag.")
