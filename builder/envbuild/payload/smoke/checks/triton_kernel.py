"""triton builds a launcher with the C compiler and a kernel with its own, at run time."""

import torch
import triton
import triton.language as tl

from ..context import Context
from .reference import FLOAT32_TOLERANCE, compare, exact


# triton reads annotations as types of its own language.
@triton.jit  # type: ignore[untyped-decorator]
def _square_plus_one(source, target, count, WIDTH: tl.constexpr):  # type: ignore[no-untyped-def]
    where = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    values = tl.load(source + where, mask=where < count)
    tl.store(target + where, values * values + 1, mask=where < count)


def compiles(context: Context) -> None:
    source = torch.randn(1000).to(context.device)
    target = torch.zeros_like(source)
    _square_plus_one[(4,)](source, target, len(source), WIDTH=256)
    compare(context, "float32", target, exact(source) ** 2 + 1, FLOAT32_TOLERANCE)
