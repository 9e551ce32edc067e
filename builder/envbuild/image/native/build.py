"""An image from its plan, with every layer that the cache has taken from there."""

from collections.abc import Callable, Sequence

from envbuild.base.progress import SILENT, Progress
from envbuild.image.native.layers import layers_of
from envbuild.image.native.source import LayerSource
from envbuild.image.plan import Plan
from envbuild.oci.model import Image, Layer
from envbuild.oci.store import LayerStore


def build_image(
    plan: Plan,
    store: LayerStore,
    progress: Progress,
    *,
    unpack: bool = False,
    on_layer: Callable[[Layer], None] = lambda _: None,
) -> Image:
    """With `unpack`, new layers are written out as files in the same pass.

    `on_layer` gets each layer as soon as it is ready, on any thread, and should return at once.
    """
    base = _own_base(plan, store, progress)
    below = base.layers if base else ()
    for layer in below:
        on_layer(layer)
    layers = _layers(plan, base, layers_of(plan), store, progress, unpack, on_layer)
    settings = plan.settings
    if base:
        settings["Env"] = [f"{name}={value}" for name, value in sorted({**base.env, **plan.env}.items())]
    return Image.of(below + layers, plan.architecture, settings)


def built_before(plan: Plan, store: LayerStore) -> Image | None:
    """The image, if the cache has all that it is made of."""
    if plan.lock.image and not store.image(plan.lock.image.digest):
        return None
    if not all(store.find(source.key) for source in layers_of(plan)):
        return None
    return build_image(plan, store, SILENT)


def build_base(plan: Plan, store: LayerStore, progress: Progress) -> Image:
    """What the Dockerfile starts from."""
    if base := _own_base(plan, store, progress):
        return base
    layers = _layers(plan, None, layers_of(plan)[:1], store, progress, False, lambda _: None)
    return Image.of(layers, plan.architecture, {"Cmd": ["bash"]})


def _own_base(plan: Plan, store: LayerStore, progress: Progress) -> Image | None:
    """The image that the profile's `base` was pinned to."""
    if not (plan.profile.base and plan.lock.image):
        return None
    if cached := store.image(plan.lock.image.digest):
        return cached
    from envbuild.net.registry.images import pull_image

    return pull_image(plan.profile.base, plan.lock.image.digest, plan.architecture, store, progress, True)


def _layers(
    plan: Plan,
    own_base: Image | None,
    sources: Sequence[LayerSource],
    store: LayerStore,
    progress: Progress,
    unpack: bool,
    on_layer: Callable[[Layer], None],
) -> tuple[Layer, ...]:
    found, missing = {}, []
    for source in sources:
        if layer := store.find(source.key):
            found[source.key] = layer
            on_layer(layer)
        else:
            missing.append(source)
    if missing:
        from envbuild.image.native.pipeline import make_layers

        found |= make_layers(plan, own_base, missing, store, progress, unpack, on_layer)
    return tuple(found[source.key] for source in sources)
