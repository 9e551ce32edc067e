"""Quantizing keeps as much as the format allows, and dequantizing gives back what was stored."""

from __future__ import annotations

from typing import Any

import torch
from bitsandbytes import functional

from ..context import Context, require
from ..inventory import has_before
from . import reference
from .reference import BLOCK, FLOAT32_TOLERANCE, compare, exact, relative_error, tolerance

_SHAPES = ((128, 256), (37, 100))
# Double quantization rounds the scales to 8 bits.
_NESTED_SCALE_TOLERANCE = 1e-2
# Values halfway between two levels may go either way.
_ROUNDING_TOLERANCE = 1e-2


def four_bit(context: Context, kind: str) -> None:
    quant_type, _, double = kind.partition("-")
    dtypes = reference.dtypes(context)
    if has_before("bitsandbytes", "0.40"):  # Only its layers take bfloat16, which they convert.
        dtypes = dtypes[:2]
    shapes = _SHAPES if reference.takes_part_blocks(context) else _SHAPES[:1]
    for dtype in dtypes:
        for shape in shapes:
            case = f"{reference.name(dtype)} {shape[0]}x{shape[1]}"
            weight = (torch.randn(shape) * 0.02).to(dtype)
            packed, state = functional.quantize_4bit(
                weight.to(context.device),
                blocksize=BLOCK,
                quant_type=quant_type,
                compress_statistics=bool(double),
            )
            stored = reference.decode_4bit(packed, state)
            require(
                reference.state_4bit(state).nested == bool(double), f"{case}: compress_statistics was ignored"
            )
            scales, ideal = _ideal_4bit(weight, quant_type)
            allowed = _NESTED_SCALE_TOLERANCE if double else FLOAT32_TOLERANCE
            compare(context, f"{case} scales", reference.scales_4bit(state), scales, allowed)
            _loses_no_more(context, case, stored, ideal, weight)
            restored = functional.dequantize_4bit(packed, state)
            compare(context, f"{case} dequantized", restored, stored, tolerance(dtype))


def eight_bit(context: Context) -> None:
    is_early = has_before("bitsandbytes", "0.45")  # It has another routine, and none that undoes it.
    for shape in _SHAPES:
        case = f"{shape[0]}x{shape[1]}"
        weight = (torch.randn(shape) * 0.02).half()  # The only dtype that layers quantize from
        if is_early:
            codes, _, scales, _, _ = functional.double_quant(weight.to(context.device))
        else:
            codes, scales, _ = functional.int8_vectorwise_quant(weight.to(context.device))
        stored = reference.decode_8bit(codes, scales)
        peaks = exact(weight).abs().amax(dim=1, keepdim=True)
        compare(context, f"{case} scales", scales, peaks[:, 0], FLOAT32_TOLERANCE)
        _loses_no_more(context, case, stored, (exact(weight) * 127 / peaks).round() * peaks / 127, weight)
        if not is_early:
            restored = functional.int8_vectorwise_dequant(codes, scales)
            compare(context, f"{case} dequantized", restored, stored, FLOAT32_TOLERANCE)


def _ideal_4bit(weight: Any, quant_type: str) -> tuple[Any, Any]:
    """Each block's largest magnitude, and the weight with every value at its nearest level."""
    flat = exact(weight).flatten()
    scales = torch.nn.functional.pad(flat, (0, -len(flat) % BLOCK)).view(-1, BLOCK).abs().amax(dim=1)
    each = reference.spread(scales, BLOCK, len(flat))
    levels = reference.levels(quant_type).sort().values
    nearest = levels[torch.bucketize(flat / each, (levels[1:] + levels[:-1]) / 2)]
    return scales, (nearest * each).view(weight.shape)


def _loses_no_more(context: Context, case: str, stored: Any, ideal: Any, weight: Any) -> None:
    excess = relative_error(stored, weight) / relative_error(ideal, weight) - 1
    context.within(f"{case} loss beyond ideal rounding", abs(excess), _ROUNDING_TOLERANCE)
