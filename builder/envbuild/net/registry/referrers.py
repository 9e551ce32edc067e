"""Documents attached to an image, through the referrers API or, where that is missing, its fallback tag."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from envbuild.base.errors import EnvbuildError
from envbuild.base.files import canonical_json
from envbuild.net.registry.connection import Connection, Request
from envbuild.net.registry.manifests import Unacceptable, get_manifest, put_manifest
from envbuild.oci.model import CONFIG_TYPE, INDEX_TYPE, MANIFEST_TYPE, Image, descriptor, digest_of

EMPTY = b"{}"
"""The config of every artifact."""
_EMPTY_TYPE = "application/vnd.oci.empty.v1+json"
_PLAIN_LAYER_TYPE = "application/vnd.oci.image.layer.v1.tar"
_KIND = "io.envbuild.artifact-type"
"""The annotation that stands in for a type which the registry refuses."""
_LISTED_KEYS = ("artifactType", "annotations")
_MAX_PAGES = 20
_MAX_ROUNDS = 5


@dataclass(frozen=True)
class Artifact:
    kind: str
    data: bytes
    annotations: Mapping[str, str] = field(default_factory=dict)


def attach(connection: Connection, image: Image, artifacts: Sequence[Artifact]) -> None:
    """The registry must have each artifact's data, and `EMPTY`, as blobs."""
    unlisted = []
    for artifact in artifacts:
        manifest = _manifest(image, artifact, _EMPTY_TYPE, artifact.kind, {"artifactType": artifact.kind})
        try:
            reply = put_manifest(connection, digest_of(manifest), manifest)
        except Unacceptable:  # GitLab takes only the types on a list of its own.
            marked = replace(artifact, annotations={**artifact.annotations, _KIND: artifact.kind})
            manifest = _manifest(image, marked, CONFIG_TYPE, _PLAIN_LAYER_TYPE, {})
            reply = put_manifest(connection, digest_of(manifest), manifest)
        if "OCI-Subject" not in reply.headers:
            about = {key: value for key, value in json.loads(manifest).items() if key in _LISTED_KEYS}
            unlisted.append(descriptor(MANIFEST_TYPE, manifest) | about)
    if unlisted:
        _add_to_fallback(connection, image, unlisted)


def _manifest(image: Image, artifact: Artifact, config: str, layer: str, more: Mapping[str, str]) -> bytes:
    """`config` and `layer` are media types."""
    return canonical_json(
        {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": descriptor(config, EMPTY),
            "layers": [descriptor(layer, artifact.data)],
            "subject": descriptor(MANIFEST_TYPE, image.manifest),
            "annotations": dict(artifact.annotations),
            **more,
        }
    )


def annotations_of(connection: Connection, image: Image, kind: str) -> list[dict[str, str]]:
    """The annotations of each attached artifact of this kind."""
    found = []
    for entry in _referrers(connection, image):
        annotations = entry.get("annotations")
        if isinstance(annotations, dict) and kind in (entry.get("artifactType"), annotations.get(_KIND)):
            found.append({key: str(value) for key, value in annotations.items()})
    return found


def _referrers(connection: Connection, image: Image) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    url = connection.url(f"referrers/{image.digest}")
    for _ in range(_MAX_PAGES):
        reply = connection.call(Request("GET", url, {"Accept": INDEX_TYPE}))
        if not reply.ok:
            return entries or _in_fallback(connection, image)
        entries += _entries(reply.body)
        url = reply.next_page
        if not url:
            break
    return entries


def _add_to_fallback(connection: Connection, image: Image, wanted: list[dict[str, Any]]) -> None:
    """Reads the list back, since another machine may have written it at the same moment."""
    for _ in range(_MAX_ROUNDS):
        entries = _in_fallback(connection, image)
        listed = [entry.get("digest") for entry in entries]
        new = [entry for entry in wanted if entry["digest"] not in listed]
        if not new:
            return
        index = {"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries + new}
        put_manifest(connection, _fallback_tag(image), canonical_json(index), INDEX_TYPE)
    tag = connection.reference.at(_fallback_tag(image))
    raise EnvbuildError(f"{tag} does not keep what is written to it.", "Run the push again.")


def _in_fallback(connection: Connection, image: Image) -> list[dict[str, Any]]:
    return _entries(get_manifest(connection, _fallback_tag(image)) or EMPTY)


def _entries(index: bytes) -> list[dict[str, Any]]:
    try:
        return [entry for entry in json.loads(index)["manifests"] if isinstance(entry, dict)]
    except (ValueError, KeyError, TypeError, RecursionError):
        return []


def _fallback_tag(image: Image) -> str:
    return image.digest.replace(":", "-")
