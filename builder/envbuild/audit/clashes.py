"""Wheels that write different bytes to one file, so that the last one installed wins."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from envbuild.audit.elf import Malformed
from envbuild.audit.rootfs import Distribution, RootFs, listed
from envbuild.base.packages import is_torch_or_cuda
from envbuild.reports import Finding


def clash_findings(fs: RootFs) -> Iterator[Finding]:
    writers: dict[str, dict[str, str]] = defaultdict(dict)
    for wheel in fs.distributions.values():
        for path, digest in wheel.files.items():
            if digest:
                writers[path][wheel.name] = digest
    clashes: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for path, digests in writers.items():
        if len(digests) > 1 and len(set(digests.values())) > 1:
            clashes[tuple(sorted(digests))].append(path)
    for names, paths in clashes.items():
        serious = [path for path in paths if not listed("inert_files", path)]
        others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        cause = f"{' and '.join(names)} write different bytes to {min(serious or paths)}{others}."
        fix = "Keep only one of them, and drop whatever asks for the other."
        if serious and _are_interchangeable(fs, [fs.distributions[name] for name in names]):
            yield Finding("warning", names, f"{cause} They are builds of one package, so one serves.", fix)
        else:
            yield Finding("error" if serious else "warning", names, cause, fix)


def _are_interchangeable(fs: RootFs, wheels: Sequence[Distribution]) -> bool:
    """As opencv-python and opencv-python-headless are. The last one is whole, and stands for the rest.

    That does not do where one is built for CUDA, since the other would then quietly take the GPU away.
    """
    modules = [{path for path in wheel.files if path.endswith((".py", ".so"))} for wheel in wheels]
    shared = set.intersection(*modules)
    is_one_package = len(shared) > 1 and 2 * len(shared) > min(map(len, modules))
    return is_one_package and not any(_uses_cuda(fs, wheel) for wheel in wheels)


def _uses_cuda(fs: RootFs, wheel: Distribution) -> bool:
    needed: list[str] = []
    for real in filter(None, map(fs.file, wheel.libraries)):
        with suppress(Malformed):
            needed += fs.elf(real).needed
    return is_torch_or_cuda(wheel.name) or any(listed("cuda_libraries", name) for name in needed)
