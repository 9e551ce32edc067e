"""Narrow fixes for faults that no choice of versions avoids, applied when the faulty module is imported.

A .pth file runs `install` in every Python process of the environment, so this module imports nothing that
the interpreter has not already loaded. ENVBUILD_GUARDS_OFF is `all`, or guard ids with commas between.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec

# The module whose import sets a guard off: the guard's id, and the fault that it fixes.
GUARDS = {
    "bitsandbytes": (
        "cpu-4bit-gradients",
        "4-bit layers lose their gradients after an evaluation on AVX512-BF16 CPUs",
    ),
    "transformers.trainer": (
        "trainer-data-parallel",
        "Trainer wraps 4-bit models in DataParallel when it sees several GPUs",
    ),
    "bitsandbytes.backends.cpu.ops": (
        "hub-kernel",
        "importing bitsandbytes downloads and runs a kernel from the model hub",
    ),
    "bitsandbytes.cuda_setup.main": (
        "cuda-runtime",
        "bitsandbytes does not find the CUDA runtime of torch's wheels, and uses no GPU",
    ),
    "transformers.modeling_utils": (
        "model-hub-kernels",
        "loading a model on a GPU downloads and runs kernels from the model hub",
    ),
    "transformers.models.deberta_v2.modeling_deberta_v2": (
        "deberta-autocast",
        "quantized DeBERTa overflows its attention mask in mixed precision",
    ),
}

states: "dict[str, str]" = {}


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None" = None, target: object = None
    ) -> "ModuleSpec | None":
        if name not in GUARDS or _is_off(GUARDS[name][0]):
            return None
        from .loader import guarded_spec

        return guarded_spec(name, path, GUARDS[name][0])


def _is_off(guard: str) -> bool:
    words = os.environ.get("ENVBUILD_GUARDS_OFF", "").replace(",", " ").lower().split()
    return guard in words or "all" in words


def install() -> None:
    """Watch for the guarded modules. Python may read a .pth file twice."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def status() -> "list[dict[str, str]]":
    """Each guard's state in this process: applied, not-needed, off, failed or not-imported."""
    return [
        {"id": guard, "state": states.get(guard, "off" if _is_off(guard) else "not-imported"), "fixes": fault}
        for guard, fault in GUARDS.values()
    ]
