"""Shows an early bitsandbytes the CUDA runtime that came with torch.

Before 0.40.1 it picks its library by the libcudart that it finds through variables or in /usr/local/cuda,
under names that CUDA 12's wheel does not use. With none, it loads its CPU library, whatever the GPU.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

_RUNTIME = "nvidia/cuda_runtime/lib/libcudart.so.*"


def after(setup: Any) -> bool:
    if not hasattr(setup, "get_cuda_lib_handle"):  # Later releases lack that, and ask torch.
        return False
    found = (path for folder in sys.path for path in Path(folder).glob(_RUNTIME))
    runtime = next(found, None)
    if runtime is None:
        return False
    setup.determine_cuda_runtime_lib_path = lambda: runtime
    return True
