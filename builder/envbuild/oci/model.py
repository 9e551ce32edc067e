"""Layers and images, as the OCI image specification describes them."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from envbuild.base.files import canonical_json

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
CONFIG_TYPE = "application/vnd.oci.image.config.v1+json"
LAYER_TYPE = "application/vnd.oci.image.layer.v1.tar+gzip"
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_STEP = "envbuild: "

# Every file and the image itself carry this time. It is the first whole day that a zip can hold
# in any time zone, so files of the image can go into a wheel.
EPOCH = 315_619_200
EPOCH_TEXT = "1980-01-02T00:00:00Z"


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def descriptor(media_type: str, data: bytes) -> dict[str, Any]:
    return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}


@dataclass(frozen=True)
class Layer:
    name: str
    digest: str
    size: int
    diff_id: str
    """The digest of the tar, where `digest` is that of the gzip file."""


@dataclass(frozen=True)
class Image:
    config: bytes
    manifest: bytes
    layers: tuple[Layer, ...]

    @classmethod
    def of(cls, layers: tuple[Layer, ...], architecture: str, settings: Mapping[str, Any]) -> "Image":
        config = canonical_json(
            {
                "architecture": architecture,
                "os": "linux",
                "created": EPOCH_TEXT,
                "config": settings,
                "rootfs": {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]},
                "history": [{"created": EPOCH_TEXT, "created_by": _STEP + x.name} for x in layers],
            }
        )
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": descriptor(CONFIG_TYPE, config),
            "layers": [{"mediaType": LAYER_TYPE, "digest": x.digest, "size": x.size} for x in layers],
        }
        return cls(config, canonical_json(manifest), layers)

    @classmethod
    def parse(cls, manifest: bytes, config: bytes) -> "Image":
        """An image from elsewhere. Raises ValueError if the two documents do not describe one."""
        try:
            blobs, described = json.loads(manifest)["layers"], json.loads(config)
            history = [step for step in described.get("history") or () if not step.get("empty_layer")]
            steps = {n: str(step.get("created_by")) for n, step in enumerate(history)}
            layers = []
            for n, (blob, diff_id) in enumerate(zip(blobs, described["rootfs"]["diff_ids"], strict=True)):
                digest, size, step = blob["digest"], blob["size"], steps.get(n, "")
                # Digests become paths in the cache, and names are printed.
                if not (DIGEST.fullmatch(digest) and DIGEST.fullmatch(diff_id) and type(size) is int):
                    raise ValueError("a layer has no digest or no size")
                ours = step.startswith(_STEP) and step.isprintable()
                layers.append(Layer(step.removeprefix(_STEP) if ours else digest[:19], digest, size, diff_id))
        except (KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError("not an image") from error
        return cls(config, manifest, tuple(layers))

    @property
    def settings(self) -> dict[str, Any]:
        """The user, variables, command and labels."""
        settings = json.loads(self.config).get("config")
        return settings if isinstance(settings, dict) else {}

    @property
    def env(self) -> dict[str, str]:
        pairs = (str(line).partition("=") for line in self.settings.get("Env") or ())
        return {name: value for name, _, value in pairs}

    @cached_property
    def id(self) -> str:
        return digest_of(self.config)

    @cached_property
    def digest(self) -> str:
        return digest_of(self.manifest)

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)
