"""Making the missing layers, with downloading, splicing and compiling all going on at once."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from envbuild.base.errors import EnvbuildError
from envbuild.base.parallel import cores, workers
from envbuild.base.progress import Progress
from envbuild.compat.platforms import ARCHES, Arch, runs_here
from envbuild.image.native.interpreter import Interpreter
from envbuild.image.native.layers import base_layer
from envbuild.image.native.source import LayerSource
from envbuild.image.native.tools import Tools
from envbuild.image.plan import Plan
from envbuild.model.lock import Lock
from envbuild.model.lock_file import shipped_locks
from envbuild.net.packages.fetcher import Fetcher
from envbuild.oci.model import Image, Layer
from envbuild.oci.store import LayerStore
from envbuild.oci.unpack import root_of, tree_of

# Each compiler takes about 60 MB, and a build must stay under 500 MB on any number of cores.
_MAX_WORKERS = 4


def make_layers(
    plan: Plan,
    own_base: Image | None,
    missing: Sequence[LayerSource],
    store: LayerStore,
    progress: Progress,
    unpack: bool,
    on_layer: Callable[[Layer], None],
) -> dict[str, Layer]:
    """The layers by key."""
    local_lock, local_arch = _lock_that_runs_here(plan)
    local_base = base_layer(local_lock.base, local_arch)
    own_root = root_of(own_base, store, progress) if own_base else None
    queue = list(missing)
    if not own_base and local_base not in missing and not store.find(local_base.key):
        queue.insert(0, local_base)
    # Bytecode needs the base, so that comes first. Then the largest, which take longest.
    queue.sort(key=lambda source: (not source.is_system, -source.download_bytes))
    needed = [file for source in queue for file in source.downloads]

    def make(source: LayerSource) -> Layer:
        return store.make(
            source.key, source.name, lambda writer: source.write(writer, tools), unpack or source.is_system
        )

    def make_and_tell(source: LayerSource) -> Layer:
        layer = make(source)
        if source in missing:
            on_layer(layer)
        return layer

    def root(base: LayerSource) -> Path:
        return own_root or tree_of(make(base), store)

    with ExitStack() as stack:
        fetcher = stack.enter_context(Fetcher(store.cache))
        count = min(cores(), _MAX_WORKERS)
        tools = Tools(
            store.cache,
            plan.profile.python,
            plan.lock.system(plan.profile),
            downloads=stack.enter_context(fetcher.fetching(needed, progress)),
            advance=stack.enter_context(progress.bar("Assembling", sum(file.size for file in needed))),
            base_root=lambda: base_root.result(),
            interpreter=lambda: Interpreter(local_root.result(), tools.system.python, local_arch),
            unpackers=stack.enter_context(workers(count)),
            base_compilers=stack.enter_context(workers(count)),
            workers=stack.enter_context(workers(count)),
        )
        # Each layer has a thread of its own, which mostly waits on those pools.
        threads = stack.enter_context(workers(len(queue) + 2))
        local_root = threads.submit(root, local_base)
        base_root = threads.submit(root, base_layer(plan.lock.base, plan.profile.hardware.arch))
        layers = threads.map(make_and_tell, queue)
    return {source.key: layer for source, layer in zip(queue, layers, strict=True)}


def _lock_that_runs_here(plan: Plan) -> tuple[Lock, Arch]:
    """Bytecode is the same on every processor, so an image for another borrows a base for this one."""
    profile = plan.profile
    for lock in chain([plan.lock], () if plan.lock.image else shipped_locks()):
        arch = ARCHES.get(lock.inputs.get("arch", ""))
        if arch and runs_here(arch) and lock.inputs.get("python") == profile.python:
            return lock, arch
    raise EnvbuildError(
        f"Building {profile.name} natively needs Linux on {profile.hardware.arch.name}.",
        f"Build it there, or run: docker build images/{profile.name}",
    )
