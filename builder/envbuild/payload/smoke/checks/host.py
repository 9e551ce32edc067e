"""Plain torch. When one of these fails, the machine is at fault and no other package is."""

from __future__ import annotations

import ctypes
import math
import re

import torch

from ..context import Context, Failure, Unsupported, require
from ..inventory import has_before
from .reference import FLOAT32_TOLERANCE, compare, dtypes, exact, name, tolerance

_COPY_BYTES = 300_000_000


def driver(context: Context) -> None:
    build = torch.version.cuda
    if build is None:
        fix = "Install a CUDA build of torch, such as the profile's."
        raise Unsupported(f"torch {torch.__version__} is not a CUDA build", ("torch",), fix)
    newest = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(newest))
    context.details["cuda"] = build
    # Within one major version, a newer build runs on an older driver.
    if newest.value // 1000 < int(build.split(".")[0]):
        reason = f"torch is built for CUDA {build}, and the driver stops at CUDA {newest.value // 1000}"
        fix = "Update the driver, or use a profile with an older CUDA."
        raise Unsupported(reason, ("driver", "torch"), fix)
    major, minor = torch.cuda.get_device_capability(context.device)
    targets = torch.cuda.get_arch_list()
    if not any(_serves(target, major, minor) for target in targets):
        reason = f"torch has no code for this GPU (sm_{major}{minor}), only for {' '.join(targets)}"
        raise Unsupported(reason, ("torch", "gpu"), "Make a profile for this GPU with `envbuild init`.")
    require(torch.ones(8, device=context.device).sum().item() == 8, "the first kernel gave a wrong result")


def _serves(target: str, major: int, minor: int) -> bool:
    """Whether code built for a target such as sm_86, sm_90a or compute_90 runs on this capability."""
    match = re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", target)
    if match is None:
        return False
    built = (int(match[2]), int(match[3]))
    if match[4] == "a":
        return built == (major, minor)
    return built <= (major, minor) and (built[0] == major or (match[1], match[4]) == ("compute", ""))


def matmul(context: Context) -> None:
    """On a GPU, this is the process's first cuBLAS call."""
    offered = dtypes(context)
    if not context.on_gpu and has_before("torch", "2.2"):
        offered.remove(torch.float16)
        cause = f"torch {torch.__version__} multiplies float16 matrices only on a GPU."
        context.limits.append(
            {"id": "cpu-float16", "cause": cause, "fix": "On a CPU, use float32 or bfloat16."}
        )
    for dtype in offered:
        left, right = torch.randn(96, 256).to(dtype), torch.randn(256, 80).to(dtype)
        product = left.to(context.device) @ right.to(context.device)
        compare(context, name(dtype), product, exact(left) @ exact(right), tolerance(dtype))


def reduction(context: Context) -> None:
    values = torch.rand(512, 2048)
    there = values.to(context.device)
    compare(context, "sum", there.sum(), exact(values).sum(), FLOAT32_TOLERANCE)
    compare(context, "row sums", there.sum(dim=1), exact(values).sum(dim=1), FLOAT32_TOLERANCE)


def backward(context: Context) -> None:
    inputs = torch.randn(32, 64)
    weight = torch.randn(64, 48) / 8
    trained = weight.to(context.device, copy=True).requires_grad_()
    torch.tanh(inputs.to(context.device) @ trained).sum().backward()
    require(trained.grad is not None, "the weight got no gradient")
    by_hand = exact(inputs).T @ (1 - torch.tanh(exact(inputs) @ exact(weight)) ** 2)
    compare(context, "gradient", trained.grad, by_hand, FLOAT32_TOLERANCE)


def copy(context: Context) -> None:
    """300 MB of bfloat16 arrive on the host as float16. Whole numbers this small are exact in both."""
    pattern = torch.randint(-256, 257, (7, 65536))
    repeats = math.ceil(_COPY_BYTES / (2 * pattern.numel()))
    source = pattern.to(torch.bfloat16).to(context.device).expand(repeats, -1, -1).contiguous()
    arrived = source.to("cpu", torch.float16)
    checksums = arrived.view(torch.int64).sum(dim=-1)
    wrong = int((checksums != pattern.to(torch.float16).view(torch.int64).sum(dim=-1)).sum())
    context.details["bytes"] = 2 * source.numel()
    if wrong:
        raise Failure(f"{wrong} of {checksums.numel()} blocks arrived with a wrong checksum")
