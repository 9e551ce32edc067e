"""Keeps bitsandbytes to the kernel in its own wheel.

From 0.49, on AVX512-BF16 CPUs, its CPU back end asks `kernels` for code from the model hub while it is being
imported, and falls back to its own when `kernels` is missing. So `kernels` is missing for that one import.
"""

from __future__ import annotations

import importlib
import logging
import sys
from contextlib import ExitStack


def before(undo: ExitStack) -> bool:
    # The function came with the download, in 0.49.
    has_avx512bf16 = getattr(importlib.import_module("bitsandbytes.functional"), "has_avx512bf16", None)
    if has_avx512bf16 is None or not has_avx512bf16():
        return False

    if "kernels" in sys.modules:
        undo.callback(sys.modules.__setitem__, "kernels", sys.modules["kernels"])
    else:
        undo.callback(sys.modules.pop, "kernels", None)
    sys.modules["kernels"] = None  # type: ignore[assignment]

    logger = logging.getLogger("bitsandbytes.backends.cpu.ops")
    logger.addFilter(_is_about_something_else)
    undo.callback(logger.removeFilter, _is_about_something_else)
    return True


def _is_about_something_else(record: logging.LogRecord) -> bool:
    return "kernels-community" not in str(record.msg)
