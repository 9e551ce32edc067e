"""The official builds of torch, and which of them fit a card and a driver."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.compat.drivers import driver_floor, driver_meets, driver_runs
from envbuild.compat.gpus import Gpu
from envbuild.compat.tables import dotted, numbers, table

Series = tuple[int, ...]


@dataclass(frozen=True)
class TorchBuild:
    """One release series of torch, compiled for one CUDA version (None: for the CPU)."""

    series: Series
    arch: str
    cuda: str | None
    on_pypi: bool
    sass: tuple[int, ...]

    @property
    def index(self) -> str:
        """Its name on PyTorch's index, which is also its local version label there."""
        return index_name(self.cuda)

    @property
    def version(self) -> str:
        return f"{dotted(self.series)}+{self.index}"

    def fits(self, gpu: Gpu, driver: str | None = None) -> bool:
        return bool(self.cuda) and gpu.runs_any(self.sass) and driver_runs(driver, self.cuda, gpu)


class StatedBuild(NamedTuple):
    label: str | None
    cuda: str | None


def read_version_file(text: str) -> StatedBuild:
    """What the version.py of torch or a companion says. PyPI's and conda's metadata leave it out."""
    line = re.search(r"""(?m)^cuda\b[^=\n]*= *(?:None|['"](\d+\.\d+))""", text)
    cuda = line[1] if line else None
    if label := re.search(r"(?m)^__version__ = .[\w.]+\+(cpu|cu\d+|rocm[\d.]+|xpu)", text):
        return StatedBuild(label[1], cuda)
    return StatedBuild(index_name(cuda) if line else None, cuda)


def index_name(cuda: str | None) -> str:
    return "cu" + cuda.replace(".", "") if cuda else "cpu"


def cuda_of_index(name: str) -> str | None:
    """'12.8' for 'cu128'; None for any other kind of name."""
    match = re.fullmatch(r"cu(\d+)(\d)", name)
    return f"{match[1]}.{match[2]}" if match else None


@cache
def torch_builds(arch: str = "x86_64") -> tuple[TorchBuild, ...]:
    """Every known build, oldest series first."""
    rows = [row for row in table("torch")["build"] if row["arch"] == arch]
    ends = {numbers(end) for row in rows for end in row["series"]}
    every = {(major, minor) for major, last in ends for minor in range(last + 1)}

    def within(series: Series, span: list[str] | None) -> bool:
        return span is not None and numbers(span[0]) <= series <= numbers(span[1])

    return tuple(
        TorchBuild(series, arch, row.get("cuda"), within(series, row.get("pypi")), tuple(row.get("sass", ())))
        for series in sorted(every)
        for row in rows
        if within(series, row["series"])
    )


def find_build(series: Series, cuda: str | None, arch: str = "x86_64") -> TorchBuild | None:
    return next((build for build in torch_builds(arch) if (build.series, build.cuda) == (series, cuda)), None)


def cuda_versions(builds: Iterable[TorchBuild]) -> list[str]:
    return sorted({build.cuda for build in builds if build.cuda}, key=numbers)


def is_future_cuda(cuda: str) -> bool:
    return numbers(cuda) > numbers(cuda_versions(torch_builds())[-1])


def is_future_gpu(gpu: Gpu) -> bool:
    return gpu.capability[0] > max(sm for build in torch_builds() for sm in build.sass) // 10


def _nearest_build(cuda: str, builds: list[TorchBuild]) -> str:
    """Advice that names the build nearest to `cuda`: the same major version, and PyPI's if possible."""
    major, minor = numbers(cuda)

    def distance(build: TorchBuild) -> tuple[int, ...]:
        has = numbers(build.cuda or "0.0")
        return abs(has[0] - major), not build.on_pypi, abs((has[0] - major) * 100 + has[1] - minor), has[1]

    best = min(reversed(builds), key=distance)
    return (
        f'Set cuda = "{best.cuda}" (torch {dotted(best.series)}), or leave cuda out. '
        f"Builds that fit: {', '.join(cuda_versions(builds))}. The host's own CUDA toolkit does not matter."
    )


def _check_driver(gpu: Gpu, driver: str) -> None:
    if gpu.first_driver and not driver_meets(driver, gpu.first_driver):
        fix = f"Use driver {gpu.first_driver} or later."
        raise EnvbuildError(f"Driver {driver} is older than the {gpu.name}.", fix)
    if gpu.last_driver and numbers(driver)[0] > int(gpu.last_driver):
        fix = f"Use driver {gpu.last_driver} or earlier."
        raise EnvbuildError(f"Driver {driver} no longer supports the {gpu.name}.", fix)


def _check_spelling(cuda: str | None, driver: str | None) -> None:
    if cuda is not None and not re.fullmatch(r"[0-9]{1,3}\.[0-9]{1,2}", cuda):
        raise UsageError(f"{cuda!r} is not a CUDA version.", 'Write major.minor, such as cuda = "12.8".')
    if driver is not None and not re.fullmatch(r"[0-9]{3,4}(\.[0-9]{1,4}){0,2}", driver):
        fix = 'Write it as nvidia-smi does: "570" or "570.86.15".'
        raise UsageError(f"{driver!r} is not a driver version.", fix)


def check_hardware(gpu: Gpu | None, cuda: str | None, driver: str | None, arch: str = "x86_64") -> None:
    """Refuse a card, CUDA version and driver that no build of torch serves together.

    A card or a CUDA version newer than the tables passes: the audit judges it from the binaries.
    """
    _check_spelling(cuda, driver)
    if gpu is None:
        if cuda or driver:
            fix = "Name the gpu, or leave cuda and driver out for a CPU profile."
            raise UsageError(f"{'cuda' if cuda else 'driver'} is set, but gpu is not.", fix)
        return
    if driver:
        _check_driver(gpu, driver)
    builds = [build for build in torch_builds(arch) if build.cuda]
    for_card = [build for build in builds if build.fits(gpu)]
    if not for_card:
        if is_future_gpu(gpu):
            return
        fix = "Use another card, or a CPU profile."
        raise EnvbuildError(f"No {arch} build of torch has code for the {gpu}.", fix)
    fitting = [build for build in for_card if build.fits(gpu, driver)]
    if not fitting:
        fix = f"Use driver {driver_floor(cuda or cuda_versions(for_card)[0], gpu)} or later."
        raise EnvbuildError(
            f"Driver {driver} is too old for every torch build that runs on the {gpu.name}.", fix
        )
    if cuda is None or cuda in cuda_versions(fitting):
        return
    advice = _nearest_build(cuda, fitting)
    if cuda not in cuda_versions(builds) and not is_future_cuda(cuda):
        raise EnvbuildError(f"No torch build for CUDA {cuda} exists.", advice)
    newest = cuda_versions(builds)[-1] if is_future_cuda(cuda) else cuda
    if newest not in cuda_versions(for_card):
        raise EnvbuildError(f"No CUDA {cuda} build of torch has code for the {gpu}.", advice)
    floor = driver_floor(cuda, gpu)
    if driver and not driver_meets(driver, floor):
        cause = f"CUDA {cuda} needs driver {floor} or later, and the profile asks for {driver}."
        raise EnvbuildError(cause, f"Upgrade the driver, or keep it: {advice[0].lower()}{advice[1:]}")
