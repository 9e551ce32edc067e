"""Keeps `from_pretrained` to the code in the lock, unless the caller asks for kernels.

From 5.25, transformers replaces a model's layers with kernels from the model hub by default. On a GPU,
loading even a local model then runs downloaded code, or fails where there is no network.
"""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from .loader import release


def after(module: Any) -> bool:
    if release(sys.modules["transformers"].__version__) < (5, 25):
        return False
    stock_load = module.PreTrainedModel.from_pretrained.__func__

    @functools.wraps(stock_load)
    def from_pretrained(cls: Any, *args: Any, **kwargs: Any) -> Any:
        chosen = any(kwargs.get(key) is not None for key in ("use_kernels", "kernel_config", "kernels_mode"))
        if not chosen and "USE_HUB_KERNELS" not in os.environ:
            kwargs["use_kernels"] = False
        return stock_load(cls, *args, **kwargs)

    module.PreTrainedModel.from_pretrained = classmethod(from_pretrained)
    return True
