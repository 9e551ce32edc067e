"""Which NVIDIA driver a CUDA version needs."""

from envbuild.compat.gpus import Gpu
from envbuild.compat.tables import numbers, table


def driver_floor(cuda: str, gpu: Gpu | None = None) -> str:
    """The oldest driver that runs this CUDA's machine code, on `gpu` if one is given.

    For a major version outside the table this is the nearest known floor, so only a bound.
    """
    floors: dict[str, str] = table("cuda")["floor"]
    major = numbers(cuda)[0]
    floor = floors[min(floors, key=lambda known: abs(int(known) - major))]
    return max(floor, gpu.first_driver, key=numbers) if gpu and gpu.first_driver else floor


def jit_driver(cuda: str) -> str:
    """The oldest driver that can compile this CUDA's PTX, or the nearest known bound below it."""
    earlier = [driver for known, driver in table("cuda")["jit"].items() if numbers(known) <= numbers(cuda)]
    return max([driver_floor(cuda), *earlier], key=numbers)


def driver_meets(driver: str, floor: str) -> bool:
    """A bare branch such as '525' stands for its releases, so it meets '525.60.13'."""
    have = numbers(driver)
    return have >= numbers(floor)[: len(have)]


def driver_runs(driver: str | None, cuda: str | None, gpu: Gpu | None = None) -> bool:
    """True also where the driver is not known, or no CUDA is needed."""
    return not driver or not cuda or driver_meets(driver, driver_floor(cuda, gpu))
