"""Making the missing layers, with downloading, splicing and compiling all going on at once."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from envbuild.base.errors import EnvbuildError
from envbuild.base.parallel import cores, workers
from envbuild.base.progress import Progress
from envbuild.compat.platforms import ARCHES, Arch, runs_here
from envbuild.image.native.conda import borrow_python
from envbuild.image.native.interpreter import Interpreter
from envbuild.image.native.layers import DebianLayer, base_layer, python_layer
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
    lock, arch = plan.lock, plan.profile.hardware.arch
    local_lock, local_arch = _lock_that_runs_here(plan)
    own_root = root_of(own_base, store, progress) if own_base else None
    base = local_base = python = None
    if not own_base:
        base = base_layer(lock.base, plan.profile.release, arch)
        local_base = base_layer(local_lock.base, plan.profile.release, local_arch)
    if lock.interpreter and not all(isinstance(source, DebianLayer) for source in missing):
        python = python_layer(lock.interpreter, arch)
    system = lock.system(plan.profile)
    borrowed = None
    if python and local_arch != arch:
        borrowed = borrow_python(system.python_version, local_arch, store.cache, progress)
    queue = list(missing)
    for source in filter(None, (python, local_base)):
        if source not in missing and not store.find(source.key):
            queue.insert(0, source)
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

    def root(source: LayerSource | None) -> Path:
        """The unpacked layer or, for none, the profile's own base."""
        if source:
            return tree_of(make(source), store)
        assert own_root
        return own_root

    def interpreter() -> Interpreter:
        if not python:
            return Interpreter(local_root.result(), system.python, local_arch)
        return Interpreter(borrowed or python_root.result(), system.python, local_arch, local_root.result())

    def debian_interpreter() -> Interpreter:
        return Interpreter(local_root.result(), plan.profile.release.python_path, local_arch)

    with ExitStack() as stack:
        fetcher = stack.enter_context(Fetcher(store.cache))
        count = min(cores(), _MAX_WORKERS)
        tools = Tools(
            store.cache,
            plan.profile.python,
            system,
            downloads=stack.enter_context(fetcher.fetching(needed, progress)),
            advance=stack.enter_context(progress.bar("Assembling", sum(file.size for file in needed))),
            base_root=lambda: base_root.result(),
            interpreter=interpreter,
            debian_interpreter=debian_interpreter,
            python_root=lambda: python_root.result(),
            unpackers=stack.enter_context(workers(count)),
            base_compilers=stack.enter_context(workers(count)),
            workers=stack.enter_context(workers(count)),
        )
        # Each layer has a thread of its own, which mostly waits on those pools.
        threads = stack.enter_context(workers(len(queue) + 3))
        local_root = threads.submit(root, local_base)
        base_root = threads.submit(root, base)
        python_root = threads.submit(root, python) if python else base_root
        layers = threads.map(make_and_tell, queue)
    return {source.key: layer for source, layer in zip(queue, layers, strict=True)}


def _lock_that_runs_here(plan: Plan) -> tuple[Lock, Arch]:
    """Bytecode is the same on every processor, so an image for another borrows a base for this one."""
    profile = plan.profile
    if runs_here(profile.hardware.arch):
        return plan.lock, profile.hardware.arch
    for lock in () if plan.lock.image else shipped_locks():
        for arch in filter(runs_here, ARCHES.values()):
            if lock.has_base_for(profile.release, arch):
                return lock, arch
    raise EnvbuildError(
        f"Building {profile.name} natively needs Linux on {profile.hardware.arch.name}.",
        f"Build it there, or run: docker build images/{profile.name}",
    )
