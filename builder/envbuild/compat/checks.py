"""The rules that are computed from the tables of builds. Each is described in rules.toml under its id."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuild.compat import bitsandbytes
from envbuild.compat.builds import TorchBuild, is_future_gpu
from envbuild.compat.drivers import driver_floor, driver_runs
from envbuild.compat.ranges import holds, run_around
from envbuild.compat.stack import Stack, is_unknown, series_of
from envbuild.compat.tables import dotted, numbers, table


class Fault(NamedTuple):
    """What is wrong, and for each package involved the range of versions that keeps it wrong."""

    cause: str
    ranges: Mapping[str, SpecifierSet]


def _torch(stack: Stack) -> str:
    kind = f"CUDA {stack.cuda}" if stack.cuda else "CPU only"
    return f"torch {stack.versions['torch']} ({kind})"


def torch_gpu_code(stack: Stack) -> Iterator[Fault]:
    gpu, build = stack.target.gpu, stack.build
    if gpu is None or build is None or build.fits(gpu):
        return
    # Builds newer than the table may have gained a card, but none has ever regained one.
    may_have_gained = is_unknown("torch", stack.versions["torch"]) and gpu.sm > min(build.sass, default=0)
    if not (build.cuda and (may_have_gained or is_future_gpu(gpu))):
        has = f" It has sm_{', sm_'.join(map(str, build.sass))}." if build.sass else ""
        span = stack.torch_span(lambda other: not other.fits(gpu))
        yield Fault(f"{_torch(stack)} has no code for the {gpu}.{has}", {"torch": span})


def torch_driver(stack: Stack) -> Iterator[Fault]:
    gpu, driver = stack.target.gpu, stack.target.driver
    if gpu and stack.cuda and not driver_runs(driver, stack.cuda, gpu):
        cause = f"{_torch(stack)} needs driver {driver_floor(stack.cuda, gpu)} or later, not {driver}."
        span = stack.torch_span(lambda other: not driver_runs(driver, other.cuda, gpu))
        yield Fault(cause, {"torch": span})


def bitsandbytes_library(stack: Stack) -> Iterator[Fault]:
    gpu, glibc = stack.target.gpu, stack.target.glibc
    version = stack.versions.get("bitsandbytes")
    if not (gpu and stack.cuda and version) or is_unknown("bitsandbytes", version):
        return
    rows = bitsandbytes.releases(stack.target.arch)
    position = max(0, sum(first.release <= (*version.release, 0) for first, _ in rows) - 1)

    def problem(row: int, cuda: str | None) -> str | None:
        first, libraries = rows[row]
        loaded = bitsandbytes.loaded_cuda(first, cuda, libraries) if cuda else None
        if loaded is None:
            return "it has no library for that CUDA version"
        if not gpu.runs_any(libraries[loaded].sass) and not is_future_gpu(gpu):
            return f"its CUDA {loaded} library has no code for the {gpu}"
        if numbers(libraries[loaded].glibc) > numbers(glibc):
            return f"its CUDA {loaded} library needs glibc {libraries[loaded].glibc}, not {glibc}"
        return None

    if reason := problem(position, stack.cuda):
        flags = [(str(first), bool(problem(row, stack.cuda))) for row, (first, _) in enumerate(rows)]
        ranges = {
            "bitsandbytes": run_around(flags, position),
            "torch": stack.torch_span(lambda other: bool(problem(position, other.cuda))),
        }
        yield Fault(f"bitsandbytes {version} cannot use the GPU with {_torch(stack)}: {reason}.", ranges)


def companion_version(stack: Stack) -> Iterator[Fault]:
    torch = stack.versions.get("torch")
    for row in table("torch")["companion"]:
        name = row["package"]
        version = stack.versions.get(name)
        if torch is None or version is None or not holds(SpecifierSet(row["versions"]), version):
            continue
        wanted = (2, version.minor - row["minor_offset"])
        if series_of(torch) == wanted:
            continue
        fitting = torch.minor + row["minor_offset"]
        if series_of(torch) > wanted:
            spans = {"torch": f">={wanted[0]}.{wanted[1] + 1}", name: f"<{version.major}.{fitting}"}
        else:
            spans = {"torch": f"<{dotted(wanted)}", name: f">={version.major}.{max(0, fitting + 1)}"}
        cause = f"{name} {version} was compiled for torch {dotted(wanted)}, not {torch}."
        yield Fault(cause, {package: SpecifierSet(span) for package, span in spans.items()})


def _companion_cuda(row: Mapping[str, Any], version: Version, stack: Stack) -> str | None:
    """The CUDA that a companion was compiled with. Only on x86-64 does no label mean PyPI's."""
    if is_unknown(row["package"], version) or not (version.local or stack.target.arch == "x86_64"):
        return None
    label = f"+{version.local}" if version.local else ""
    return Stack.of({"torch": f"2.{version.minor - row['minor_offset']}{label}"}, stack.target).cuda


def companion_build(stack: Stack) -> Iterator[Fault]:
    for row in table("torch")["companion"]:
        name = row["package"]
        version = stack.versions.get(name)
        if not (stack.build and version and "same_cuda_minor" in row):
            continue
        theirs = _companion_cuda(row, version, stack)
        if theirs is None:
            continue
        strict = SpecifierSet(row["same_cuda_minor"])
        wanted = numbers(theirs)[: 2 if holds(strict, version) else 1]

        def differs(build: TorchBuild, wanted: tuple[int, ...] = wanted) -> bool:
            return numbers(build.cuda or "0")[: len(wanted)] != wanted

        if differs(stack.build):
            # Only a release that is not tied to one series of torch has others to stand in for it.
            movable = stack.cuda and not holds(SpecifierSet(row["versions"]), version)
            ranges = {
                name: SpecifierSet(f"=={version}" if movable else ""),
                "torch": stack.torch_span(differs),
            }
            yield Fault(f"{name} {version} was built for CUDA {theirs}, unlike {_torch(stack)}.", ranges)


def nvidia_two_majors(stack: Stack) -> Iterator[Fault]:
    twins = defaultdict(list)
    for name in sorted(stack.versions):
        match = re.fullmatch(r"nvidia-(.+)-cu\d+", name)
        if match and match[1] in table("cuda")["same_file"]:
            twins[match[1]].append(name)
    clashes = [names for names in twins.values() if len(names) > 1]
    if clashes:
        ranges = {name: SpecifierSet() for names in clashes for name in names}
        if cuda := stack.cuda:
            ranges["torch"] = stack.torch_span(lambda other: (other.cuda or "")[:3] == cuda[:3])
        pairs = "; ".join(" and ".join(names) for names in clashes)
        yield Fault(f"NVIDIA wheels of two CUDA versions write the same library file: {pairs}.", ranges)


CHECKS: dict[str, Callable[[Stack], Iterator[Fault]]] = {
    "torch-gpu-code": torch_gpu_code,
    "torch-driver": torch_driver,
    "bitsandbytes-library": bitsandbytes_library,
    "companion-version": companion_version,
    "companion-build": companion_build,
    "nvidia-two-majors": nvidia_two_majors,
}
