"""Asks the NVIDIA driver what it has, without torch: a torch that cannot use a GPU does not list it."""

from __future__ import annotations

import ctypes
from typing import Any

from ..context import Context, Failure

_STUB_LIBRARY, _NO_DEVICE = 34, 100
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


def probe(context: Context) -> None:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    status = cuda.cuInit(0)
    if status in (_STUB_LIBRARY, _NO_DEVICE):
        return
    _succeed("cuInit", status)

    def ask(function: str, *arguments: int, kind: Any = ctypes.c_int) -> int:
        answer = kind()
        _succeed(function, getattr(cuda, function)(ctypes.byref(answer), *arguments))
        return int(answer.value)

    version = ask("cuDriverGetVersion")
    gpus = []
    for index in range(ask("cuDeviceGetCount")):
        device = ask("cuDeviceGet", index)
        name = ctypes.create_string_buffer(256)
        _succeed("cuDeviceGetName", cuda.cuDeviceGetName(name, len(name), device))
        major = ask("cuDeviceGetAttribute", _CAPABILITY_MAJOR, device)
        minor = ask("cuDeviceGetAttribute", _CAPABILITY_MINOR, device)
        memory = ask("cuDeviceTotalMem_v2", device, kind=ctypes.c_size_t)
        gpus.append([name.value.decode(errors="replace"), f"{major}.{minor}", memory])
    context.details.update(gpus=gpus, driver_cuda=f"{version // 1000}.{version % 1000 // 10}")


def _succeed(function: str, status: int) -> None:
    if status:
        raise Failure(f"the NVIDIA driver is installed, but {function} gave CUDA error {status}")
