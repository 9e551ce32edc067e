"""References in float64 on the CPU, made without bitsandbytes' routines, and the tolerances against them."""

from __future__ import annotations

from statistics import NormalDist
from types import SimpleNamespace
from typing import Any

import torch

from ..context import Context, Failure, require
from ..inventory import has_before

BLOCK = 64
# Far above float32's epsilon, because the order of a sum shows.
FLOAT32_TOLERANCE = 1e-5
# Some releases write the 4-bit levels to four digits, which costs 6e-5.
_LEVELS_TOLERANCE = 2e-4
# LLM.int8 also rounds activations to 8 bits, which costs up to 0.9%.
INT8_TOLERANCE = 1.5e-2


def dtypes(context: Context) -> list[Any]:
    """A GPU before Ampere has no bfloat16. A stack that quantizes on a CPU computes in all three there."""
    if context.on_gpu and torch.cuda.get_device_capability(context.device)[0] < 8:
        return [torch.float32, torch.float16]
    return [torch.float32, torch.float16, torch.bfloat16]


def takes_part_blocks(context: Context) -> bool:
    """Whether a 4-bit weight may end in a block that is not full."""
    return context.on_gpu or not has_before("bitsandbytes", "0.47")


def name(dtype: Any) -> str:
    return str(dtype).replace("torch.", "")


def tolerance(dtype: Any) -> float:
    """A correct product in 16 bits is off by a third to a half of the dtype's epsilon."""
    return max(_LEVELS_TOLERANCE, float(torch.finfo(dtype).eps))


def exact(tensor: Any) -> Any:
    return tensor.detach().cpu().to(torch.float64)


def relative_error(got: Any, want: Any) -> float:
    return float((exact(got) - exact(want)).norm() / exact(want).norm())


def compare(context: Context, case: str, got: Any, want: Any, allowed: float) -> None:
    require(got.shape == want.shape, f"{case}: shape {tuple(got.shape)}, not {tuple(want.shape)}")
    context.within(case, relative_error(got, want), allowed)


def levels(quant_type: str) -> Any:
    """The value of each 4-bit code, from the format's definition."""
    if quant_type == "fp4":
        magnitudes = torch.tensor([0, 1 / 16, 8, 12, 4, 6, 2, 3], dtype=torch.float64) / 12
        return torch.cat([magnitudes, -magnitudes])
    # NF4: evenly spaced quantiles of a normal distribution, 7 below zero and 8 above.
    last = 1 - (1 / 30 + 1 / 32) / 2

    def side(count: int) -> list[float]:
        return [NormalDist().inv_cdf(0.5 + (last - 0.5) * step / count) for step in range(1, count + 1)]

    values = torch.tensor(sorted([*(-value for value in side(7)), 0, *side(8)]), dtype=torch.float64)
    return values / values.max()


def spread(scales: Any, block: int, count: int) -> Any:
    """One scale for each of `count` values, from one for each block."""
    return exact(scales).repeat_interleave(block)[:count]


def state_4bit(state: Any) -> Any:
    """A quantization state with named parts. Early releases of bitsandbytes keep them in lists."""
    if not isinstance(state, list):
        return state
    named = SimpleNamespace(absmax=state[0], shape=state[1], dtype=state[2], blocksize=state[3])
    named.quant_type = state[5]
    named.nested = state[4] is not None
    if named.nested:
        named.offset, outer = state[4]
        named.state2 = SimpleNamespace(absmax=outer[0], code=outer[1], blocksize=outer[2])
    return named


def scales_4bit(state: Any) -> Any:
    state = state_4bit(state)
    if not state.nested:
        return exact(state.absmax)
    codes = state.absmax.cpu().long()
    outer = state.state2
    return exact(outer.code)[codes] * spread(outer.absmax, outer.blocksize, len(codes)) + float(state.offset)


def decode_4bit(packed: Any, state: Any) -> Any:
    """The weight that these bytes stand for. Fails unless they really are 4-bit."""
    require(state is not None, "the weight is not quantized: it has no quantization state")
    state = state_4bit(state)
    count = state.shape[0] * state.shape[1]
    if packed.dtype != torch.uint8 or packed.numel() != (count + 1) // 2:
        stored = f"{count} values are stored as {packed.numel()} of {name(packed.dtype)}"
        raise Failure(f"the weight is not quantized: {stored}")
    pairs = packed.data.cpu().flatten().long()
    codes = torch.stack([pairs >> 4, pairs & 15], dim=1).flatten()[:count]
    values = levels(state.quant_type)[codes] * spread(scales_4bit(state), state.blocksize, count)
    return values.reshape(tuple(state.shape))


def decode_8bit(codes: Any, scales: Any) -> Any:
    if codes.dtype != torch.int8 or scales is None:
        raise Failure(f"the weight is not quantized: it is stored as {name(codes.dtype)}")
    return exact(codes.data) * exact(scales)[:, None] / 127


def decode(layer: Any) -> Any:
    """The weight of a 4-bit or 8-bit layer. An 8-bit layer moves its scales at its first call."""
    weight = layer.weight
    if hasattr(layer, "state"):
        scales = getattr(weight, "SCB", None)
        return decode_8bit(weight, layer.state.SCB if scales is None else scales)
    return decode_4bit(weight, getattr(weight, "quant_state", None))
