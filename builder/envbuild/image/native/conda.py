"""Writing the layer of conda-forge's Python, and running that Python to compile bytecode."""

from collections.abc import Sequence
from pathlib import Path

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError, UnsatisfiableError
from envbuild.base.progress import Progress
from envbuild.compat.platforms import Arch, runs_here
from envbuild.image.conda import unpack
from envbuild.image.native.bytecode import Bytecode
from envbuild.image.native.interpreter import Interpreter
from envbuild.image.native.tools import Tools
from envbuild.model import layout
from envbuild.model.conda_package import CondaPackage
from envbuild.oci import wholeness
from envbuild.oci.writer import LayerWriter


def install_python(packages: Sequence[CondaPackage], arch: Arch, writer: LayerWriter, tools: Tools) -> None:
    def archive_of(package: CondaPackage) -> Path:
        path = tools.downloads[package.sha256].result()
        tools.advance(package.size)
        return path

    assert writer.tree
    root = writer.tree.root
    modules = []
    for member in unpack.files_of(packages, archive_of, layout.PYTHON, layout.AUTHORITIES, tools.cache):
        path = f"{layout.PYTHON[1:]}/{member.path}"
        if member.link:
            writer.symlink(path, member.link)
            continue
        writer.file(path, member.data, member.mode)
        if member.path.startswith(f"lib/python{tools.python}/") and Bytecode.wants(path, len(member.data)):
            modules.append(path)

    def own_python() -> Interpreter:
        return Interpreter(root, tools.system.python, arch, tools.base_root())

    # A Python that runs here compiles its own library.
    compiler = own_python if runs_here(arch) else tools.interpreter
    compiler()  # It may wait for the base, whose work the pool must stay free to do.
    bytecode = Bytecode(tools.base_compilers, compiler, tools.python, tools.cache)
    for path in modules:
        bytecode.add(path, (root / path).read_bytes())
    bytecode.wait()  # The compilers run from this very folder, so it must not change under them.
    bytecode.write(writer)


def borrow_python(version: str, arch: Arch, cache: Cache, progress: Progress) -> Path:
    """A root with the same release of Python for this machine's processor, whose bytecode is the same."""
    from envbuild.net.conda.solving import solve_python

    root = cache.entry("roots", f"python-{version}-{arch.name}")
    if wholeness.is_whole(root):
        return root
    try:
        packages = solve_python(version, arch, cache)
    except UnsatisfiableError:
        cause = f"Compiling bytecode here needs Python {version} for {arch.name}, which conda-forge lacks."
        raise EnvbuildError(cause, "Build the image on the processor that it is for.") from None
    draft = cache.scratch() / "root"
    unpack.install(packages, draft / layout.PYTHON[1:], None, cache, progress)
    wholeness.publish(cache, draft, root)
    return root
