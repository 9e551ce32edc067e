"""Writing a layer of Debian packages: unpacking them side by side, then configuring the result."""

import shutil
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

from envbuild.compat.platforms import Arch, Release, runs_here
from envbuild.image.native import configure, scripts
from envbuild.image.native.bytecode import Bytecode
from envbuild.image.native.changes import write_changes
from envbuild.image.native.dpkg import System, decompress
from envbuild.image.native.interpreter import Interpreter
from envbuild.image.native.tools import Tools
from envbuild.model.lock import Deb
from envbuild.oci.writer import LayerWriter


def install_debs(
    debs: Sequence[Deb], release: Release, arch: Arch, is_base: bool, writer: LayerWriter, tools: Tools
) -> None:
    def data_tar(deb: Deb) -> Path:
        return decompress(tools.downloads[deb.sha256].result(), tools.cache.scratch())

    assert writer.tree
    tars = [tools.unpackers.submit(data_tar, deb) for deb in debs]
    below = None if is_base else tools.base_root()
    # A base that runs here compiles its own library, as soon as it is unpacked.
    own_python: Future[Interpreter] = Future()
    if is_base and runs_here(arch):
        bytecode = Bytecode(tools.base_compilers, own_python.result, release.python, tools.cache)
    else:
        pool = tools.workers.ranked(sum(deb.size for deb in debs))
        bytecode = Bytecode(pool, tools.debian_interpreter, release.python, tools.cache)
    try:
        system = System(writer, below, bytecode)
        if is_base:
            configure.lay_out(system, arch)
        for deb, tar in zip(debs, tars, strict=True):
            system.install(deb, tools.downloads[deb.sha256].result(), tar.result())
            tools.advance(deb.size)
    except Exception as error:
        own_python.set_exception(error)
        raise
    own_python.set_result(Interpreter(writer.tree.root, release.python_path, arch))
    system.finish()
    if is_base:
        configure.configure_base(system)
    configure.configure_packages(system, arch)
    bytecode.wait()  # The compilers run from this very folder, so it must not change under them.
    bytecode.write(writer)


def install_with_scripts(
    debs: Sequence[Deb], release: Release, arch: Arch, writer: LayerWriter, tools: Tools
) -> None:
    """On top of the base. Packages that have no scripts are only unpacked, which is quicker."""
    packages = [tools.downloads[deb.sha256].result() for deb in debs]
    scripted = [deb.name for deb, path in zip(debs, packages, strict=True) if scripts.has_scripts(path)]
    if not scripted:
        install_debs(debs, release, arch, False, writer, tools)
        return
    scripts.require_runnable(arch, scripted)
    base, folders = tools.base_root(), [tools.cache.scratch(), tools.cache.scratch()]
    first, second = tools.unpackers.map(lambda folder: scripts.install(packages, base, folder), folders)
    size = sum(deb.size for deb in debs)
    bytecode = Bytecode(tools.workers.ranked(size), tools.debian_interpreter, release.python, tools.cache)
    write_changes(base, first, second, writer, bytecode)
    bytecode.write(writer)
    tools.advance(size)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
