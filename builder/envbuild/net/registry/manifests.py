"""Reading manifests, indexes and configs, in their OCI and Docker forms. Each is checked by its digest."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from envbuild.base.errors import EnvbuildError
from envbuild.net.registry.connection import MAX_DOCUMENT, Connection, Reply
from envbuild.oci.model import DIGEST, INDEX_TYPE, MANIFEST_TYPE, Image, digest_of

_ACCEPT = {
    "Accept": f"{MANIFEST_TYPE}, {INDEX_TYPE}, application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json"
}


class CorruptError(EnvbuildError):
    """The registry sent other bytes than a digest names."""

    def __init__(self, connection: Connection, what: str) -> None:
        super().__init__(
            f"{what} in {connection.reference.name} is corrupt: it does not have the digest that names it.",
            "Nothing of it was kept. Delete it from the registry, and push the image again.",
        )


def get_manifest(connection: Connection, version: str) -> bytes | None:
    """None if the repository has no such tag or digest."""
    reply = connection.call("GET", connection.url(f"manifests/{version}"), _ACCEPT)
    if reply.status == 404:
        return None
    if not reply.ok:
        raise connection.refusal(reply, f"the manifest {version}")
    if DIGEST.fullmatch(version) and digest_of(reply.body) != version:
        raise CorruptError(connection, f"The manifest {version}")
    return reply.body


def put_manifest(connection: Connection, version: str, data: bytes, kind: str = MANIFEST_TYPE) -> Reply:
    url = connection.url(f"manifests/{version}")
    reply = connection.call("PUT", url, {"Content-Type": kind}, data)
    # Where tags are immutable, even the same content is refused a second time.
    if not reply.ok and get_manifest(connection, version) != data:
        raise connection.refusal(reply, f"the manifest {version}")
    return reply


def find_image(connection: Connection, version: str, architecture: str) -> Image | None:
    """The image at a tag or digest, without its layers' content. An index gives its Linux image."""
    name = connection.reference.at(version)
    with well_formed(f"{name}"):
        manifest = get_manifest(connection, version)
        while manifest and "manifests" in (index := json.loads(manifest)):
            platforms = [(entry.get("platform") or {}, entry["digest"]) for entry in index["manifests"]]
            fitting = [
                (platform.get("variant", ""), digest)
                for platform, digest in platforms
                if (platform.get("os"), platform.get("architecture")) == ("linux", architecture)
            ]
            if not fitting:
                raise _wrong_platform(f"{name}", architecture)
            manifest = get_manifest(connection, _digest(min(fitting, key=lambda pair: pair[0])[1]))
        if manifest is None:
            return None
        described = json.loads(manifest)
        for layer in described["layers"]:
            if not layer["mediaType"].endswith((".tar+gzip", ".diff.tar.gzip")):
                fix = "Copy it with gzip layers: skopeo copy --dest-compress-format gzip."
                raise EnvbuildError(f"{name} has a layer of type {layer['mediaType']!r}.", fix)
        image = Image.parse(manifest, _config(connection, _digest(described["config"]["digest"])))
        config = json.loads(image.config)
        if (config["os"], config["architecture"]) != ("linux", architecture):
            raise _wrong_platform(f"{name}", architecture)
        return image


@contextmanager
def well_formed(name: str) -> Iterator[None]:
    """Around code that takes a registry's JSON apart."""
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise EnvbuildError(f"{name} is not a valid OCI or Docker image.", "Check the name.") from None


def _config(connection: Connection, digest: str) -> bytes:
    data = bytearray()
    for chunk in connection.stream(connection.url(f"blobs/{digest}")):
        data += chunk
        if len(data) > MAX_DOCUMENT:
            raise ValueError("too large")
    if digest_of(bytes(data)) != digest:
        raise CorruptError(connection, f"The config {digest}")
    return bytes(data)


def _digest(text: str) -> str:
    if not DIGEST.fullmatch(text):
        raise ValueError("not a digest")
    return text


def _wrong_platform(name: str, architecture: str) -> EnvbuildError:
    return EnvbuildError(f"{name} has no image for linux/{architecture}.", "Choose one that has.")
