"""Whether the image's GPU code, and the CUDA that it was built with, suit a card and a driver."""

import posixpath
import re
from collections.abc import Iterator
from itertools import chain

from packaging.version import InvalidVersion, Version

from envbuild.audit.elf import Malformed
from envbuild.audit.fatbin import gpu_code
from envbuild.audit.imports import Imports
from envbuild.audit.rootfs import RootFs, listed
from envbuild.base.packages import is_cuda_wheel, is_nvidia_wheel
from envbuild.compat import Gpu, Target, driver_floor
from envbuild.compat.bitsandbytes import loaded_cuda
from envbuild.compat.builds import cuda_of_index, cuda_versions, index_name, read_version_file, torch_builds
from envbuild.compat.drivers import driver_meets, jit_driver
from envbuild.compat.tables import numbers
from envbuild.reports.model import Finding, by_severity

# Before this release, cards without int8 tensor cores get a separate library.
_ONE_LIBRARY_FROM = (0, 45)


def torch_cuda(fs: RootFs) -> str | None:
    """The CUDA version that the installed torch says it was built with."""
    return read_version_file(fs.text(f"{fs.site}/torch/version.py")).cuda


def bitsandbytes_library(fs: RootFs, gpu: Gpu, cuda: str) -> str | Finding:
    """The path of the library that bitsandbytes would load, or why there is none."""
    wheel = fs.distributions["bitsandbytes"]
    try:
        version = Version(wheel.version)
    except InvalidVersion:
        version = Version("0")
    suffix = "_nocublaslt" if gpu.capability < (7, 5) and version.release < _ONE_LIBRARY_FROM else ""
    shipped = {}
    for path in fs.in_site(["bitsandbytes/libbitsandbytes_cuda*.so"]):
        match = re.search(rf"cuda(\d+){suffix}\.so$", path)
        built_for = cuda_of_index(f"cu{match[1]}") if match else None
        if built_for:
            shipped[built_for] = path
    if chosen := loaded_cuda(version, cuda, shipped):
        return shipped[chosen]
    return Finding(
        "error",
        ("bitsandbytes", "torch"),
        f"bitsandbytes {wheel.version} has no library for torch's CUDA {cuda} "
        f"(libbitsandbytes_{index_name(cuda).replace('cu', 'cuda')}{suffix}.so). "
        f"It has: {', '.join(sorted(shipped, key=numbers)) or 'none'}.",
        "Leave bitsandbytes unpinned, or use a torch that is built for one of those versions.",
    )


def driver_findings(target: Target, gpu: Gpu, cuda: str) -> Iterator[Finding]:
    floor = driver_floor(cuda, gpu)
    driver = target.driver or floor
    if target.driver and not driver_meets(driver, floor):
        cause = f"CUDA {cuda} on the {gpu.name} needs driver {floor} or later, not {driver}."
        fix = "Upgrade the driver, or use a torch for an older CUDA."
        yield Finding("error", ("driver", "torch"), cause, fix)
    elif gpu.last_driver and numbers(driver)[0] > int(gpu.last_driver):
        cause = f"Driver {driver} no longer supports the {gpu.name}."
        yield Finding("error", ("driver", "gpu"), cause, f"Use driver {gpu.last_driver} or earlier.")


def _advice(owner: str, gpu: Gpu, target: Target) -> str:
    builds = [build for build in torch_builds(target.arch) if build.fits(gpu, target.driver)]
    if owner == "torch" and builds:
        fitting = ", ".join(cuda_versions(builds))
        return f"Lock for this card with torch and cuda unpinned. CUDA builds that fit it: {fitting}."
    return f"Use a build of {owner} that has code for sm_{gpu.sm}."


def _judge(fs: RootFs, path: str, target: Target, gpu: Gpu, cuda: str | None) -> list[Finding] | None:
    """What is wrong with the file's GPU code. None if it has no GPU code."""
    owner = fs.owner(path)
    name = posixpath.basename(path)
    try:
        containers = gpu_code(fs.elf(path))
    except Malformed as error:
        fix = f"Use another build of {owner}."
        return [Finding("error", (owner,), f"{name} cannot be read: {error}.", fix)]
    if not containers:
        return None
    # torch and bitsandbytes build every file for every card, but for a few special kernels, so most of their
    # containers must do. NVIDIA's libraries have separate containers for each card, so any will.
    enough = len(containers) // 2 + 1 if owner in ("torch", "bitsandbytes") else 1
    codes = set().union(*containers)
    sass = {code for code in codes if code.kind == "sm" and gpu.runs_sass(code.sm, code.suffix)}
    ptx = {code for code in codes if code.kind == "compute" and gpu.runs_ptx(code.sm, code.suffix)}
    if sum(bool(container & sass) for container in containers) >= enough:
        return []
    if sum(bool(container & (sass | ptx)) for container in containers) < enough:
        has = " ".join(map(str, sorted(codes, key=lambda code: (code.kind != "sm", code))))
        cause = f"{name} has no code that the {gpu} can run. It has: {has}."
        return [Finding("error", (owner, "gpu"), cause, _advice(owner, gpu, target))]
    needed = max(jit_driver(cuda) if cuda else "0", gpu.first_driver or "0", key=numbers)
    cause = f"{name} has only PTX for the {gpu}, which driver {needed} or later compiles at first use."
    if target.driver and not driver_meets(target.driver, needed):
        return [Finding("error", (owner, "driver"), cause, f"Upgrade driver {target.driver} to {needed}.")]
    return [Finding("warning", (owner, "gpu"), cause, _advice(owner, gpu, target))]


def code_findings(
    fs: RootFs, imports: Imports, target: Target, gpu: Gpu, cuda: str | None
) -> tuple[int, list[Finding]]:
    """How many libraries with GPU code were judged, and at most one finding for each wheel."""
    if "torch" in fs.distributions and cuda is None:
        cause = f"torch {fs.distributions['torch'].version} has no CUDA, so it cannot use the {gpu.name}."
        return 0, [Finding("error", ("torch",), cause, _advice("torch", gpu, target))]
    groups = []
    for path in sorted(imports.core.needs, key=lambda path: (fs.owner(path) != "torch", path)):
        name = posixpath.basename(path)
        if listed("gpu_code", name) or name.startswith(("libtorch_cuda", "libbitsandbytes")):
            groups.append([path])
    # Another wheel may hold one library for each kind of card, so it fails only if all of them do.
    groups += [paths for name, paths in imports.by_wheel.items() if not is_cuda_wheel(name)]
    judged = 0
    worst: dict[str, Finding] = {}
    for paths in groups:
        outcomes = [_judge(fs, path, target, gpu, cuda) for path in paths]
        with_code = [findings for findings in outcomes if findings is not None]
        judged += len(with_code)
        if with_code and all(with_code):
            mildest = max(chain(*with_code), key=by_severity)
            owner = mildest.blames[0]
            worst[owner] = min(worst.get(owner, mildest), mildest, key=by_severity)
    if "torch" in worst:  # It pins NVIDIA's wheels, so they change with it.
        worst = {name: finding for name, finding in worst.items() if not is_nvidia_wheel(name)}
    return judged, list(worst.values())
