"""Making the missing layers, with downloading, splicing and compiling all going on at once."""

import posixpath
import re
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path

from envbuild.base.errors import EnvbuildError
from envbuild.base.files import fingerprint
from envbuild.base.parallel import cores, workers
from envbuild.base.progress import Progress
from envbuild.compat.platforms import ARCHES, runs_here
from envbuild.image.native import configure, debs
from envbuild.image.native.build import LayerSpec, OnLayer, base_spec, own_base, python_key
from envbuild.image.native.bytecode import Bytecode
from envbuild.image.native.interpreter import Interpreter
from envbuild.image.native.wheels import install_wheel
from envbuild.image.plan import Plan
from envbuild.model.layout import UID, VENV, owner_of
from envbuild.model.lock import Deb
from envbuild.model.lock_file import shipped_locks
from envbuild.net.packages.fetcher import Fetcher
from envbuild.oci.model import Layer
from envbuild.oci.store import LayerStore
from envbuild.oci.tree import follow_in
from envbuild.oci.unpack import root_of, tree_of
from envbuild.oci.writer import LayerWriter

# Each compiler takes about 60 MB, and a build must stay under 500 MB on any number of cores.
_MAX_WORKERS = 4


def make_layers(
    plan: Plan,
    missing: list[LayerSpec],
    store: LayerStore,
    progress: Progress,
    unpack: bool,
    on_layer: OnLayer,
) -> dict[str, Layer]:
    with ExitStack() as stack:
        return _Pipeline(plan, missing, store, progress, stack).run(unpack, on_layer)


def _base_that_runs_here(plan: Plan) -> LayerSpec | None:
    """Bytecode is the same on every processor, so an image for another borrows a base for this one."""
    profile = plan.profile
    for lock in chain([plan.lock], () if plan.lock.image else shipped_locks()):
        arch = ARCHES.get(lock.inputs.get("arch", ""))
        if arch and runs_here(arch) and lock.inputs.get("python") == profile.python:
            return None if lock.image else base_spec(lock.base, arch)
    raise EnvbuildError(
        f"Building {profile.name} natively needs Linux on {profile.hardware.arch.name}.",
        f"Build it there, or run: docker build images/{profile.name}",
    )


class _Pipeline:
    def __init__(
        self, plan: Plan, missing: list[LayerSpec], store: LayerStore, progress: Progress, stack: ExitStack
    ) -> None:
        self._plan, self._missing, self._store = plan, missing, store
        self._python, self._platform = plan.profile.python, plan.lock.system(plan.profile)
        self._tools = _base_that_runs_here(plan)
        own = own_base(plan, store, progress)
        self._own_root = own and root_of(own, store, progress)
        if self._tools and self._tools not in missing and not store.find(self._tools.key):
            self._missing = [self._tools, *missing]
        # Bytecode needs the base, so that comes first. Then the largest, which take longest.
        self._missing = sorted(self._missing, key=lambda spec: (not spec.debs, -spec.size))
        needed = [file for spec in self._missing for file in spec.files]
        self._files = stack.enter_context(
            stack.enter_context(Fetcher(store.cache)).fetching(needed, progress)
        )
        self._assembled = stack.enter_context(progress.bar("Assembling", sum(file.size for file in needed)))

        # A pool never waits on itself. Each layer has a thread that waits on the other pools, and
        # the workers, which splice and compile for the largest layer that is ready, wait on the base.
        self._unpackers, self._system_compilers, self._workers = (
            stack.enter_context(workers(min(cores(), _MAX_WORKERS))) for _ in range(3)
        )
        self._layers = stack.enter_context(workers(len(self._missing) + 2))
        self._base: Future[Path]
        self._interpreter: Future[Interpreter]

    def run(self, unpack: bool, on_layer: OnLayer) -> dict[str, Layer]:
        def make(spec: LayerSpec) -> Layer:
            layer = self._make(spec, unpack)
            if spec.arch in (None, self._plan.profile.hardware.arch):
                on_layer(layer)
            return layer

        profile, lock = self._plan.profile, self._plan.lock
        arch = (self._tools and self._tools.arch) or profile.hardware.arch
        self._interpreter = self._layers.submit(
            lambda: Interpreter(self._root(self._tools), self._platform.python, arch)
        )
        self._base = self._layers.submit(self._root, base_spec(lock.base, profile.hardware.arch))
        jobs = {spec.key: self._layers.submit(make, spec) for spec in self._missing}
        return {key: job.result() for key, job in jobs.items()}

    def _root(self, base: LayerSpec | None) -> Path:
        if self._own_root:
            return self._own_root
        assert base
        return tree_of(self._make(base, unpack=True), self._store)

    def _make(self, spec: LayerSpec, unpack: bool) -> Layer:
        fillers: dict[str, Callable[[LayerSpec, LayerWriter], None]] = {
            "base": self._system,
            "extras": self._system,
            "venv": self._venv,
            "wheels": self._wheels,
            "files": self._own_files,
        }
        return self._store.make(
            spec.key, spec.name, partial(fillers[spec.kind], spec), unpack or bool(spec.debs)
        )

    def _system(self, spec: LayerSpec, writer: LayerWriter) -> None:
        assert writer.tree and spec.arch
        tars = [self._unpackers.submit(self._decompress, deb) for deb in spec.debs]
        below = None if spec.kind == "base" else self._base.result()
        # The base that runs here compiles its own library, as soon as it is unpacked.
        itself: Future[Interpreter] = Future()
        bytecode = (
            Bytecode(self._system_compilers, itself.result, self._python, self._store.cache)
            if spec == self._tools
            else self._bytecode(spec)
        )
        try:
            system = debs.System(writer, below, bytecode)
            if below is None:
                configure.lay_out(system, spec.arch)
            for deb, tar in zip(spec.debs, tars, strict=True):
                system.install(deb, self._files[deb.sha256].result(), tar.result())
                self._assembled(deb.size)
        except Exception as error:
            itself.set_exception(error)
            raise
        itself.set_result(Interpreter(writer.tree.root, self._platform.python, spec.arch))
        system.finish()
        if below is None:
            configure.configure_base(system)
        configure.configure_packages(system, spec.arch)
        bytecode.wait()  # The compilers run from this very folder, so it must not change under them.
        bytecode.write(writer)

    def _decompress(self, deb: Deb) -> Path:
        return debs.decompress(self._files[deb.sha256].result(), self._store.cache.scratch())

    def _venv(self, _: LayerSpec, writer: LayerWriter) -> None:
        root, platform, python = self._base.result(), self._platform, f"python{self._python}"
        if self._own_root:
            configure.configure_own_base(writer, root)
        venv, home = _enter_venv(writer), posixpath.dirname(platform.python)
        settings = (
            f"home = {home}\ninclude-system-site-packages = false\nversion = {platform.python_version}\n"
        )
        writer.file(f"{venv}/pyvenv.cfg", settings.encode())
        writer.directory(self._plan.site_packages[1:])
        writer.symlink(f"{venv}/lib64", "lib")
        writer.symlink(f"{venv}/bin/{python}", platform.python)
        for name in ("python", "python3"):
            writer.symlink(f"{venv}/bin/{name}", python)
        template = root / follow_in(root, f"{home}/../lib/{python}/venv/scripts/common/activate")
        if template.is_file():
            values = {"DIR": VENV, "BIN_NAME": "bin", "PROMPT": "venv"}
            text = re.sub(
                r"__VENV_(DIR|BIN_NAME|PROMPT)__", lambda m: values[m[1]], template.read_text("utf-8")
            )
            writer.file(f"{venv}/bin/activate", text.encode())

    def _wheels(self, spec: LayerSpec, writer: LayerWriter) -> None:
        _enter_venv(writer)
        bytecode, splicers = self._bytecode(spec), self._workers.ranked(spec.size)
        for wheel in spec.wheels:
            path = self._files[wheel.sha256].result()
            splicers.submit(
                install_wheel, wheel, path, self._python, writer, bytecode, self._assembled
            ).result()
            bytecode.end_batch()
        bytecode.write(writer)

    def _own_files(self, spec: LayerSpec, writer: LayerWriter) -> None:
        _enter_venv(writer)
        bytecode = self._bytecode(spec)
        for path, file in self._plan.files.items():
            writer.owner = owner_of(path)
            writer.file(path[1:], file.data, file.mode)
            if path.startswith(self._plan.site_packages) and Bytecode.wants(path, len(file.data)):
                bytecode.add(path[1:], file.data)
        writer.owner = UID
        bytecode.write(writer)

    def _bytecode(self, spec: LayerSpec) -> Bytecode:
        def entry(batch: str) -> Path:
            return self._store.cache.entry("bytecode", fingerprint(python_key(self._plan), batch))

        # When one wheel of a shared layer changes, the others are not compiled again.
        keep, compilers = entry if len(spec.wheels) > 1 else None, self._workers.ranked(spec.size)
        return Bytecode(compilers, self._interpreter.result, self._python, self._store.cache, keep)


def _enter_venv(writer: LayerWriter) -> str:
    writer.directory(VENV[1:].rpartition("/")[0])
    writer.owner = UID
    return VENV[1:]
