"""bitsandbytes imports even when its native library does not load, or when it took the one for the CPU."""

from __future__ import annotations

import ctypes
from pathlib import Path

import torch
from bitsandbytes import cextension

from ..context import Context, Failure
from ..inventory import has_before


def is_loaded(context: Context) -> None:
    # What takes the place of a library that failed to load has every attribute, so ask its own dictionary.
    loaded = getattr(cextension.lib, "__dict__", {}).get("_lib")
    if isinstance(cextension.lib, ctypes.CDLL):  # Up to 0.43.0, nothing wraps it.
        loaded = cextension.lib
    if loaded is None:
        fix = "Run `python -m bitsandbytes` for the loader's error. The CPU library needs libgomp.so.1."
        raise Failure("bitsandbytes loaded no native library", ("bitsandbytes", "system"), fix)
    context.details["library"] = file = Path(loaded._name).name
    # A library for another minor version of CUDA works, and bitsandbytes picks one on purpose.
    wanted = f"cuda{torch.version.cuda.split('.')[0]}" if context.on_gpu else "cpu"
    if not file.startswith(f"libbitsandbytes_{wanted}"):
        fix = "Unset BNB_CUDA_VERSION, or use a bitsandbytes that has a library for torch's CUDA."
        if has_before("bitsandbytes", "0.40.1"):
            fix = "Use an envbuild environment with its guards on, or bitsandbytes>=0.40.1."
        raise Failure(f"bitsandbytes loaded {file}, not a library for {wanted}", ("bitsandbytes",), fix)
