"""Keeps 4-bit weights trainable after an evaluation on AVX512-BF16 CPUs.

From 0.49, bitsandbytes repacks a layer's weight in place at its first inference call, for a kernel that has
no backward. Whatever reads the weight afterwards is affected: training, saving, merging an adapter. Here the
kernel gets a packed copy, which is dropped when the layer trains, and the weight itself never changes.
"""

from __future__ import annotations

import copy
import functools
import weakref
from typing import Any, NamedTuple

from .loader import release

_KERNEL_ROWS = 32


class _Packed(NamedTuple):
    source: Any  # The quantization state that it was made from
    stamp: tuple[int, int]
    weight: Any
    state: Any


def after(bnb: Any) -> bool:
    version = getattr(bnb, "__version__", "0")  # Releases before 0.42 have none.
    if release(version) < (0, 49) or not bnb.nn.modules.has_avx512bf16():
        return False
    import torch

    pack = bnb.nn.modules._convert_weight_packed_for_cpu
    stock_forward = bnb.nn.Linear4bit.forward
    # Kept outside the layers, so that a copy is never pickled, saved or moved with one.
    copies: weakref.WeakKeyDictionary[Any, _Packed] = weakref.WeakKeyDictionary()

    def packed_copy(layer: Any) -> _Packed:
        weight = layer.weight
        stamp = (weight.data_ptr(), 0 if weight.is_inference() else weight._version)
        known = copies.get(layer)
        if known is None or known.source is not weight.quant_state or known.stamp != stamp:
            packed = pack(weight.data, copy.copy(weight.quant_state))
            known = copies[layer] = _Packed(weight.quant_state, stamp, *packed)
        return known

    @functools.wraps(stock_forward)
    def forward(self: Any, x: Any) -> Any:
        if x.device.type != "cpu":
            return stock_forward(self, x)
        if self.support_avx512bf16_for_cpu:
            self.support_avx512bf16_for_cpu = False
        if torch.compiler.is_compiling():
            return stock_forward(self, x)
        if self.training:
            copies.pop(self, None)
        if self.training or x.requires_grad or not _kernel_takes(self.weight, x):
            return stock_forward(self, x)

        if not self.compute_type_is_set:
            self.set_compute_type(x)
            self.compute_type_is_set = True
        dtype = self.compute_dtype or x.dtype
        packed = packed_copy(self)
        output = bnb.matmul_4bit(x.to(dtype).contiguous(), packed.weight, quant_state=packed.state)
        return (output if self.bias is None else output + self.bias.to(dtype)).to(x.dtype)

    bnb.nn.Linear4bit.forward = forward
    return True


def _kernel_takes(weight: Any, x: Any) -> bool:
    state = getattr(weight, "quant_state", None)
    if state is None or getattr(state, "packing_format_for_cpu", False) or weight.device != x.device:
        return False
    rows, columns = state.shape
    whole_tiles = rows % _KERNEL_ROWS == 0 and columns % state.blocksize == 0
    # The kernel checks no sizes: an input of the wrong width must get torch's error instead.
    return bool(whole_tiles and x.numel() and x.shape[-1] == columns)
