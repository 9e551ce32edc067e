"""The image to run: from the cache, else from the configured registry, else newly built."""

from envbuild.image.native.build import build_image, built_before
from envbuild.image.native.layers import layers_of
from envbuild.image.plan import Plan
from envbuild.model.session import Session
from envbuild.oci.model import Image
from envbuild.oci.store import LayerStore
from envbuild.publish.records import pulled_before
from envbuild.publish.registries import configured_registry
from envbuild.runtime import verdicts


def cached_image(plan: Plan, store: LayerStore) -> Image | None:
    return pulled_before(plan, store) or built_before(plan, store)


def obtain(session: Session, plan: Plan, unpack: bool) -> tuple[Image, dict[str, str]]:
    """The image, and rows for the summary."""
    image = cached_image(plan, session.store)
    facts: dict[str, str] = {}
    source = None if image else configured_registry()
    if source:
        from envbuild.publish.pull import pull_instead_of_building

        image, facts = pull_instead_of_building(session, plan, source, unpack)
    return image or build_image(plan, session.store, session.progress, unpack=unpack), facts


def lease(plan: Plan, store: LayerStore) -> None:
    """Names every cache entry of the plan's image, which keeps it from being pruned."""
    cache = store.cache
    verdicts.entry(cache, plan)
    verdicts.entry(cache, plan, by_docker=True)
    layers = []
    for source in layers_of(plan):
        for file in source.downloads:
            cache.file(file.sha256)
        if layer := store.find(source.key):
            layers.append(layer)
    base = store.image(plan.lock.image.digest) if plan.lock.image else None
    for image in filter(None, (base, pulled_before(plan, store), built_before(plan, store))):
        cache.entry("roots", image.id)
        layers += image.layers
    for layer in layers:
        store.has(layer)
        store.tree_path(layer)
