"""Reading manifests, indexes and configs, in their OCI and Docker forms. Each is checked by its digest."""

import json

from envbuild.base.errors import EnvbuildError
from envbuild.net.registry.connection import MAX_DOCUMENT, Connection, Reply, Request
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


class Unacceptable(EnvbuildError):
    """The registry objects to what a manifest says."""


def get_manifest(connection: Connection, version: str) -> bytes | None:
    """None if the repository has no such tag or digest."""
    reply = connection.call(Request("GET", connection.url(f"manifests/{version}"), _ACCEPT))
    if reply.status == 404:
        return None
    if not reply.ok:
        raise connection.refusal(reply, f"the manifest {version}")
    if DIGEST.fullmatch(version) and digest_of(reply.body) != version:
        raise CorruptError(connection, f"The manifest {version}")
    return reply.body


def put_manifest(connection: Connection, version: str, data: bytes, kind: str = MANIFEST_TYPE) -> Reply:
    url = connection.url(f"manifests/{version}")
    reply = connection.call(Request("PUT", url, {"Content-Type": kind}, data))
    # Where tags are immutable, even the same content is refused a second time.
    if not reply.ok and get_manifest(connection, version) != data:
        refusal = connection.refusal(reply, f"the manifest {version}")
        raise Unacceptable(refusal.cause, refusal.fix) if reply.status in (400, 415) else refusal
    return reply


def find_image(connection: Connection, version: str, architecture: str) -> Image | None:
    """The image at a tag or digest, without its layers' content. An index gives its Linux image."""
    name = connection.reference.at(version)
    wrong_platform = EnvbuildError(f"{name} has no image for linux/{architecture}.", "Choose one that has.")
    try:
        while True:
            manifest = get_manifest(connection, version)
            if manifest is None:
                return None
            described = json.loads(manifest)
            if "manifests" not in described:
                break
            fitting = [x for x in described["manifests"] if _fits(x.get("platform") or {}, architecture)]
            if not fitting:
                raise wrong_platform
            version = _digest(min(fitting, key=lambda entry: entry["platform"].get("variant", "")))
        for layer in described["layers"]:
            if not layer["mediaType"].endswith((".tar+gzip", ".diff.tar.gzip")):
                fix = "Copy it with gzip layers: skopeo copy --dest-compress-format gzip."
                raise EnvbuildError(f"{name} has a layer of type {layer['mediaType']!r}.", fix)
        image = Image.parse(manifest, _config(connection, _digest(described["config"])))
        config = json.loads(image.config)
        if (config["os"], config["architecture"]) != ("linux", architecture):
            raise wrong_platform
        return image
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise EnvbuildError(f"{name} is not a valid OCI or Docker image.", "Check the name.") from None


def _fits(platform: dict[str, str], architecture: str) -> bool:
    return (platform.get("os"), platform.get("architecture")) == ("linux", architecture)


def _config(connection: Connection, digest: str) -> bytes:
    data = b"".join(connection.blob(digest, MAX_DOCUMENT))
    if len(data) > MAX_DOCUMENT:
        raise ValueError("too large")
    if digest_of(data) != digest:
        raise CorruptError(connection, f"The config {digest}")
    return data


def _digest(descriptor: dict[str, str]) -> str:
    if not DIGEST.fullmatch(descriptor["digest"]):
        raise ValueError("not a digest")
    return descriptor["digest"]
