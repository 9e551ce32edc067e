"""The native builder: which layers an image has, and which of them the cache lacks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from envbuild.base.files import fingerprint
from envbuild.base.progress import Progress
from envbuild.compat.platforms import Arch
from envbuild.image.plan import Plan
from envbuild.model.lock import Deb
from envbuild.model.wheel import Wheel
from envbuild.oci.model import Image, Layer
from envbuild.oci.store import LayerStore

OnLayer = Callable[[Layer], None]


@dataclass(frozen=True)
class LayerSpec:
    kind: Literal["base", "extras", "venv", "wheels", "files"]
    name: str
    key: str
    debs: tuple[Deb, ...] = ()
    wheels: tuple[Wheel, ...] = ()
    arch: Arch | None = None
    """That of the Debian packages."""

    @property
    def files(self) -> tuple[Deb | Wheel, ...]:
        return (*self.debs, *self.wheels)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


def build(
    plan: Plan,
    store: LayerStore,
    progress: Progress,
    *,
    unpack: bool = False,
    on_layer: OnLayer = lambda _: None,
) -> Image:
    """With `unpack`, new layers are written out as files in the same pass.

    `on_layer` gets each layer as soon as it is ready, on any thread, and should return at once.
    """
    base = own_base(plan, store, progress)
    for layer in base.layers if base else ():
        on_layer(layer)
    layers = _layers(plan, layer_specs(plan), store, progress, unpack, on_layer)
    if base is None:
        return Image.of(layers, plan.profile.hardware.arch.debian, plan.settings)
    env = [f"{name}={value}" for name, value in sorted({**base.env, **plan.env}.items())]
    return Image.of(base.layers + layers, plan.profile.hardware.arch.debian, plan.settings | {"Env": env})


def build_base(plan: Plan, store: LayerStore, progress: Progress) -> Image:
    """What the Dockerfile starts from."""
    if base := own_base(plan, store, progress):
        return base
    layers = _layers(plan, layer_specs(plan)[:1], store, progress, unpack=False)
    return Image.of(layers, plan.profile.hardware.arch.debian, {"Cmd": ["bash"]})


def own_base(plan: Plan, store: LayerStore, progress: Progress) -> Image | None:
    """The image that the profile's `base` was pinned to."""
    if not (plan.profile.base and plan.lock.image):
        return None
    if cached := store.image(plan.lock.image.digest):
        return cached
    from envbuild.net.registry.images import pull_image

    arch = plan.profile.hardware.arch.debian
    return pull_image(plan.profile.base, plan.lock.image.digest, arch, store, progress, unpack=True)


def base_spec(debs: tuple[Deb, ...], arch: Arch) -> LayerSpec:
    key = fingerprint(builder_version(), [deb.sha256 for deb in debs])
    return LayerSpec("base", "Debian", key, debs=debs, arch=arch)


def python_key(plan: Plan) -> str:
    """Bytecode depends on the interpreter alone, so other OS updates leave the wheels' layers alone."""
    interpreter = [deb.sha256 for deb in plan.lock.base if f"python{plan.profile.python}" in deb.name]
    return fingerprint(builder_version(), plan.lock.image.digest if plan.lock.image else interpreter)


def layer_specs(plan: Plan) -> list[LayerSpec]:
    """The layers that envbuild makes. Those of a profile's own base are not among them."""
    lock, arch = plan.lock, plan.profile.hardware.arch
    python = python_key(plan)
    specs = [base_spec(lock.base, arch)] if lock.base else []
    if lock.extras:
        key = fingerprint(specs[0].key, [deb.sha256 for deb in lock.extras])
        specs.append(LayerSpec("extras", "apt packages", key, debs=lock.extras, arch=arch))
    specs.append(LayerSpec("venv", "venv", fingerprint(python, "venv")))
    for wheels in plan.wheel_layers:
        name = " ".join(f"{wheel.name}=={wheel.version}" for wheel in wheels)
        key = fingerprint(python, name, [wheel.sha256 for wheel in wheels])
        specs.append(LayerSpec("wheels", name, key, wheels=tuple(wheels)))
    return [*specs, LayerSpec("files", "smoke suite, guards and lock", fingerprint(python, plan.files_key))]


def _layers(
    plan: Plan,
    specs: list[LayerSpec],
    store: LayerStore,
    progress: Progress,
    unpack: bool,
    on_layer: OnLayer = lambda _: None,
) -> tuple[Layer, ...]:
    found = {spec.key: layer for spec in specs if (layer := store.find(spec.key))}
    for layer in found.values():
        on_layer(layer)
    if len(found) < len(specs):
        from envbuild.image.native.pipeline import make_layers

        missing = [spec for spec in specs if spec.key not in found]
        found |= make_layers(plan, missing, store, progress, unpack, on_layer)
    return tuple(found[spec.key] for spec in specs)


def builder_version() -> str:
    return "sha256:cf7bad1261aa5676a898f75dde144c3fee544f0fbdde8d3433352dde4b52f405"
