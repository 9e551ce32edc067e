"""Comparing a published image with a rebuild from the lock."""

from envbuild.base.errors import EnvbuildError
from envbuild.image.native.build import build_image
from envbuild.image.plan import Plan
from envbuild.model.session import Session
from envbuild.net.registry.connection import Connection
from envbuild.net.registry.download import check_layers, download_layers
from envbuild.oci.model import Image
from envbuild.oci.reference import Reference
from envbuild.publish import records
from envbuild.publish.records import Record


def verify_image(
    session: Session, plan: Plan, connection: Connection, name: Reference, published: Image
) -> Image:
    """Returns the rebuilt image. It may be packed differently, but has the same files and settings."""
    store, progress = session.store, session.progress
    record = records.recorded(plan)
    own = build_image(plan, store, progress)
    if published.id != own.id:
        if record and record.origin == "pulled":  # The rebuild outranks what was taken on trust.
            records.write_record(plan, Record(own.digest, "built"))
        raise EnvbuildError(
            "\n  ".join([f"{name} is not the image that the lock gives:", *_differences(own, published)]),
            "Do not use it, unless it is from another lock or profile. A push replaces it.",
        )
    # A layer that was compressed again is the same only if it unpacks to the same tar.
    same = [theirs for ours, theirs in zip(own.layers, published.layers, strict=True) if ours == theirs]
    repacked = [layer for layer in published.layers if layer not in same]
    check_layers(connection, same, store, progress)
    download_layers(connection, repacked, store, progress, unpack=False)
    records.write_record(plan, Record(published.digest, "built"))
    return own


def _differences(own: Image, published: Image) -> list[str]:
    ours = [layer.diff_id for layer in own.layers]
    theirs = [layer.diff_id for layer in published.layers]
    unmatched = [(n, layer) for n, layer in enumerate(published.layers, 1) if layer.diff_id not in ours]
    names = {layer.name for layer in own.layers}
    lines = [
        f"layer {n} ({layer.name}) {'has other content' if layer.name in names else 'is not in the lock'}"
        for n, layer in unmatched
    ]
    changed = {layer.name for _, layer in unmatched}
    lacking = [x.name for x in own.layers if x.diff_id not in theirs and x.name not in changed]
    lines += [f"the layer ({name}) is missing" for name in lacking]
    if not lines and ours != theirs:
        lines.append("the layers are in another order")
    keys = sorted({*own.settings, *published.settings})
    lines += [f"the setting {k!r} differs" for k in keys if own.settings.get(k) != published.settings.get(k)]
    return lines or ["the layers and settings are the same, but the rest of the config is not"]
