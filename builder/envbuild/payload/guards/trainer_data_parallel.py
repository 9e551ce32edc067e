"""Keeps Trainer from wrapping 4-bit models in DataParallel, as transformers itself does from 5.6.

DataParallel's replicas get a layer's packed weight, but its scales stay on the first GPU.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from .loader import release


def after(module: Any) -> bool:
    if release(sys.modules["transformers"].__version__) >= (5, 6):
        return False
    stock_wrap = module.Trainer._wrap_model

    # Counting GPUs at import could start CUDA before the user's script has chosen them. Here it is safe.
    @functools.wraps(stock_wrap)
    def _wrap_model(self: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        gpus = self.args.n_gpu
        if gpus < 2 or not getattr(model, "is_loaded_in_4bit", False):
            return stock_wrap(self, model, *args, **kwargs)
        self.args._n_gpu = 1
        try:
            return stock_wrap(self, model, *args, **kwargs)
        finally:
            self.args._n_gpu = gpus

    module.Trainer._wrap_model = _wrap_model
    return True
