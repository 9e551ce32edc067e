"""Lets quantized DeBERTa-v2 and v3 train with fp16=True or bf16=True.

Under autocast a plain linear layer returns 16 bits, but a quantized one returns the dtype of its input,
float32. The attention takes its masking value from that dtype, and the value overflows the 16-bit scores.
"""

from __future__ import annotations

import functools
from typing import Any


def after(module: Any) -> bool:
    import torch

    attention = module.DisentangledSelfAttention
    # Older releases mask in a softmax of their own, and ask no dtype for its range here.
    if "finfo" not in attention.forward.__code__.co_names or not hasattr(torch, "get_autocast_dtype"):
        return False
    stock_transpose = attention.transpose_for_scores

    @functools.wraps(stock_transpose)
    def transpose_for_scores(self: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        device = x.device.type
        if x.dtype == torch.float32 and device in ("cpu", "cuda") and torch.is_autocast_enabled(device):
            x = x.to(torch.get_autocast_dtype(device))
        return stock_transpose(self, x, *args, **kwargs)

    attention.transpose_for_scores = transpose_for_scores
    return True
