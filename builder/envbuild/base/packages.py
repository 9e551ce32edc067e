"""What the name and the version of a Python package say about it."""

import re
from collections.abc import Mapping

STACK = ("torch", "bitsandbytes", "transformers", "peft", "accelerate")
"""The packages that envbuild is about."""

_TORCH_FAMILY = ("torch", "torchvision", "torchaudio", "triton", "pytorch-triton")


def stack_text(packages: Mapping[str, str], most: int = len(STACK)) -> str:
    return ", ".join(f"{name} {packages[name]}" for name in STACK[:most] if name in packages)


def requirement_name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def is_nvidia_wheel(name: str) -> bool:
    """One of CUDA's own libraries, such as nvidia-cublas-cu12."""
    return name.startswith("nvidia-")


def is_cuda_wheel(name: str) -> bool:
    """One of those libraries, or the bindings and meta-packages around them, such as cuda-toolkit."""
    return is_nvidia_wheel(name) or name.startswith("cuda-")


def is_torch_or_cuda(name: str) -> bool:
    """Whether the package belongs to one build of torch, and so can move only with torch."""
    return name in _TORCH_FAMILY or is_cuda_wheel(name)


def build_label(version: str) -> str | None:
    """`cu128` for 2.10.0+cu128 and `cpu` for 2.10.0+cpu: a build that only PyTorch's own index has."""
    label = version.partition("+")[2]
    return label if re.fullmatch(r"cpu|cu\d+", label) else None
