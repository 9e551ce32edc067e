"""What this machine has, and whether that is what the profile is for."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .spec import Spec

_REPORTED_FLAGS = ("avx2", "avx512f", "avx512_bf16", "amx_bf16", "amx_int8")


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str
    memory_bytes: int

    def suits(self, spec: Spec) -> bool:
        """The same capability, and the profile's name for it in whole words: an A10 is no A100."""
        if spec.gpu is None:
            return True
        return spec.capability in (None, self.capability) and _words(spec.gpu) in _words(self.name)


class Hardware:
    """`driver` is what the driver's probe recorded, if it ran."""

    def __init__(self, spec: Spec, driver: dict[str, Any]) -> None:
        self._spec = spec
        cpu = _read_cpuinfo()
        self.cpu_name = (cpu.get("model name") or platform.machine()).strip()
        self._cpu_vendor = cpu.get("vendor_id", "unknown")
        self._cpu_flags = set((cpu.get("flags") or cpu.get("Features", "")).split())
        self.gpus = [Gpu(*gpu) for gpu in driver.get("gpus", ())]
        self._driver_cuda = driver.get("driver_cuda")  # The newest CUDA that the driver knows
        self.mismatch = "; ".join(self._mismatches(spec))  # Empty if this machine can verify the profile

    def _mismatches(self, spec: Spec) -> Iterator[str]:
        if spec.cpu_vendor and spec.cpu_vendor != self._cpu_vendor:
            yield f"the profile is for a {spec.cpu_vendor} CPU, and this one is {self._cpu_vendor}"
        if missing := [flag for flag in spec.cpu_flags if flag not in self._cpu_flags]:
            yield f"this CPU lacks {', '.join(missing)}"
        if spec.gpu and sum(gpu.suits(spec) for gpu in self.gpus) < spec.count:
            found = ", ".join(gpu.name for gpu in self.gpus) or "no GPU"
            yield f"the profile is for {spec.count} x {spec.gpu}, and this machine shows {found}"

    def to_json(self) -> dict[str, Any]:
        flags = sorted(self._cpu_flags.intersection(_REPORTED_FLAGS + self._spec.cpu_flags))
        return {
            "cpu": {"name": self.cpu_name, "vendor": self._cpu_vendor, "flags": flags},
            "gpus": [vars(gpu) for gpu in self.gpus],
            "driver_cuda": self._driver_cuda,
            "matches": not self.mismatch,
        }


def _read_cpuinfo() -> dict[str, str]:
    try:
        first = Path("/proc/cpuinfo").read_text(errors="replace").split("\n\n")[0]
    except OSError:
        return {}
    return dict(re.findall(r"^(.+?)[ \t]*: (.*)$", first, re.MULTILINE))


def _words(name: str) -> str:
    return f" {' '.join(re.findall('[a-z0-9]+', name.lower()))} "
