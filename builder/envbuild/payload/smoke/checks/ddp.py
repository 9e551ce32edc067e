"""Two ranks: NCCL on GPUs, gloo on the CPU."""

from __future__ import annotations

import os
from typing import Any

import torch
import torch.distributed as dist

from ..context import Context, require
from . import reference
from .layers import Shape, make_layer
from .reference import FLOAT32_TOLERANCE, compare, exact

RANKS = 2


def join(context: Context) -> None:
    """Make this process a rank, as torchrun would. The ranks meet in a file and talk over loopback."""
    if dist.is_initialized():
        return
    os.environ.update(RANK=str(context.rank), LOCAL_RANK=str(context.rank))
    os.environ.update(WORLD_SIZE=str(RANKS), LOCAL_WORLD_SIZE=str(RANKS))
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    if context.on_gpu:
        torch.cuda.set_device(context.device)
    store = dist.FileStore(str(context.folder / "ranks"), RANKS)
    backend = "nccl" if context.on_gpu else "gloo"
    dist.init_process_group(backend, store=store, rank=context.rank, world_size=RANKS)


def require_equal_weights(model: Any) -> None:
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    mine = torch.cat([weight.detach().float().flatten() for weight in trained])
    everyone = [torch.empty_like(mine) for _ in range(RANKS)]
    dist.all_gather(everyone, mine)
    require(torch.equal(*everyone), "the two ranks ended with different weights")


def layers(context: Context) -> None:
    """A trained layer under a frozen 4-bit one. The ranks' data differ, and both must get the mean."""
    join(context)
    trained = torch.nn.Linear(32, 64, bias=False).to(context.device)
    frozen = make_layer("nf4", Shape((), 64, 64), torch.float32, context.device)
    weight = reference.decode(frozen)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(trained, frozen))
    optimizer = torch.optim.SGD(trained.parameters(), lr=0.01)
    for step in range(1, 4):
        inputs = torch.randn(RANKS, 8, 32)
        upstream = torch.randn(RANKS, 8, 64)
        optimizer.zero_grad()
        model(inputs[context.rank].to(context.device)).backward(upstream[context.rank].to(context.device))
        require(trained.weight.grad is not None, "the trained layer got no gradient")
        mean = ((exact(upstream) @ weight).transpose(1, 2) @ exact(inputs)).mean(dim=0)
        compare(context, f"gradient at step {step}", trained.weight.grad, mean, FLOAT32_TOLERANCE)
        optimizer.step()
    require_equal_weights(model)
