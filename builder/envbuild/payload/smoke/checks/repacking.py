"""The fault of 4-bit layers after an evaluation on some CPUs, which many checks can run into."""

from __future__ import annotations

from typing import Any

from ..context import Failure

_FIX = (
    "bitsandbytes 0.49 and later do this on AVX512-BF16 CPUs. Use an envbuild environment with its guards "
    "on, or set `module.support_avx512bf16_for_cpu = False` on every module before the first evaluation."
)


def is_repacked(model: Any) -> bool:
    """Whether an evaluation has rewritten any weight for the CPU's inference kernel."""
    states = (getattr(weight, "quant_state", None) for weight in model.parameters())
    return any(getattr(state, "packing_format_for_cpu", False) for state in states)


def repacking_failure(reason: str) -> Failure:
    return Failure(reason, ("bitsandbytes",), _FIX)
