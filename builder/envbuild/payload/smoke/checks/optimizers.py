"""8-bit and paged optimizers against torch's own."""

from __future__ import annotations

import bitsandbytes as bnb
import torch

from ..context import Context, require
from .reference import compare, exact

# bitsandbytes pages nothing under 100,000 values.
_SHAPE = (320, 320)
_STEPS = 6
_SETTINGS = {"lr": 1e-2, "betas": (0.9, 0.999), "eps": 1e-8}
# The first step uses no stored state. Some releases decay the weights after the update instead of before it,
# which makes a difference of lr * weight_decay = 1e-3.
_UNROUNDED_TOLERANCE = 5e-3
# Later steps carry the rounding of 8-bit state. That is noise around the right update, so the update's length
# has a tolerance of its own.
_ROUNDED_TOLERANCE = 5e-2
_LENGTH_TOLERANCE = 1e-2


def steps(context: Context, name: str) -> None:
    eight_bit = name.endswith("8bit")
    start = torch.randn(_SHAPE)
    ours = torch.nn.Parameter(start.to(context.device, copy=True))
    theirs = torch.nn.Parameter(exact(start))
    decay = 0.1 if "AdamW" in name else 0.0
    optimizer = getattr(bnb.optim, name)([ours], weight_decay=decay, **_SETTINGS)
    plain = torch.optim.AdamW([theirs], weight_decay=decay, **_SETTINGS)
    for step in range(1, _STEPS + 1):
        gradient = torch.randn(_SHAPE)
        ours.grad, theirs.grad = gradient.to(context.device, copy=True), exact(gradient)
        optimizer.step()
        plain.step()
        if step in (1, _STEPS):
            got, want = exact(ours) - start, exact(theirs) - start
            allowed = _ROUNDED_TOLERANCE if eight_bit and step > 1 else _UNROUNDED_TOLERANCE
            case = f"update after step {step}"
            compare(context, case, got, want, allowed)
            compare(context, f"length of the {case}", got.norm(), want.norm(), _LENGTH_TOLERANCE)

    state = optimizer.state[ours]["state1"]
    state_dtype = torch.uint8 if eight_bit else torch.float32
    require(state.dtype == state_dtype, f"{name} keeps its state as {state.dtype}")
    # Paging is between a GPU and the host. On a CPU these optimizers keep ordinary tensors, by design.
    context.details["paged"] = paged = bool(getattr(state, "is_paged", False))
    require(paged or not (context.on_gpu and name.startswith("Paged")), f"{name} did not page its state")
