"""What this machine has, and whether that is what the profile is for."""

from __future__ import annotations

import platform
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .spec import Spec

_REPORTED_FLAGS = ("avx2", "avx512f", "avx512_bf16", "amx_bf16", "amx_int8")


@dataclass(frozen=True)
class Cpu:
    name: str
    vendor: str
    flags: frozenset[str]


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


@dataclass(frozen=True)
class Hardware:
    cpu: Cpu
    gpus: tuple[Gpu, ...] = ()
    driver_cuda: str | None = None  # The newest CUDA that the driver knows

    def mismatch(self, spec: Spec) -> str:
        """Why this machine cannot verify the profile. Empty if it can."""
        reasons = []
        if spec.cpu_vendor and spec.cpu_vendor != self.cpu.vendor:
            reasons.append(f"the profile is for a {spec.cpu_vendor} CPU, and this one is {self.cpu.vendor}")
        missing = [flag for flag in spec.cpu_flags if flag not in self.cpu.flags]
        if missing:
            reasons.append(f"this CPU lacks {', '.join(missing)}")
        if spec.gpu and sum(gpu.suits(spec) for gpu in self.gpus) < spec.count:
            found = ", ".join(gpu.name for gpu in self.gpus) or "no GPU"
            reasons.append(f"the profile is for {spec.count} x {spec.gpu}, and this machine shows {found}")
        return "; ".join(reasons)

    def to_json(self, spec: Spec) -> dict[str, Any]:
        flags = sorted(self.cpu.flags.intersection(_REPORTED_FLAGS + spec.cpu_flags))
        return {
            "cpu": {"name": self.cpu.name, "vendor": self.cpu.vendor, "flags": flags},
            "gpus": [vars(gpu) for gpu in self.gpus],
            "driver_cuda": self.driver_cuda,
            "matches": not self.mismatch(spec),
        }


def read_cpu() -> Cpu:
    try:
        first = Path("/proc/cpuinfo").read_text(errors="replace").split("\n\n")[0]
    except OSError:
        first = ""
    fields = dict(re.findall(r"^(.+?)[ \t]*: (.*)$", first, re.MULTILINE))
    flags = fields.get("flags") or fields.get("Features", "")
    name = fields.get("model name") or platform.machine()
    return Cpu(name.strip(), fields.get("vendor_id", "unknown"), frozenset(flags.split()))


def _words(name: str) -> str:
    return f" {' '.join(re.findall('[a-z0-9]+', name.lower()))} "
