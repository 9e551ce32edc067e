"""What old releases cannot do. Versions alone decide it, so that no error is ever taken for a gap."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .inventory import is_before

# What a check may use
KERNELS = "kernels"
OPTIMIZERS = "optimizers"
QUANTIZED_MODELS = "quantized-models"
FP4 = "fp4"
MODELS_8BIT = "8bit-models"
RELOADING_8BIT = "reloading-8bit"
LORA_4BIT = "lora-4bit"
SAVING_4BIT = "saving-4bit"
MODEL_CHECKPOINTS = "model-checkpoints"


class Gap(NamedTuple):
    id: str
    cause: str
    fix: str
    on_any_device: bool


class _Floor(NamedTuple):
    feature: str
    package: str
    since: str
    lack: str  # What is true of earlier releases
    on_any_device: bool = False


# The first that applies is the reason given.
_FLOORS = (
    _Floor(KERNELS, "bitsandbytes", "0.46", "quantizes only on a GPU"),
    _Floor(QUANTIZED_MODELS, "transformers", "4.53", "loads quantized models only on a GPU"),
    _Floor(OPTIMIZERS, "bitsandbytes", "0.50", "runs its optimizers only on a GPU"),
    _Floor(FP4, "bitsandbytes", "0.47", "has FP4 only on a GPU"),
    _Floor(MODELS_8BIT, "bitsandbytes", "0.47", "keeps an 8-bit model's scales only on a GPU"),
    _Floor(RELOADING_8BIT, "bitsandbytes", "0.48.1", "restores a saved 8-bit model only on a GPU"),
    _Floor(LORA_4BIT, "peft", "0.4", "has no adapters for 4-bit layers", on_any_device=True),
    _Floor(SAVING_4BIT, "transformers", "4.37", "cannot save a 4-bit model", on_any_device=True),
    _Floor(SAVING_4BIT, "bitsandbytes", "0.41.3", "cannot save a 4-bit model", on_any_device=True),
    _Floor(MODEL_CHECKPOINTS, "transformers", "4.36", "has no save_only_model", on_any_device=True),
)


def find(features: Iterable[str], versions: Mapping[str, str], on_gpu: bool) -> Gap | None:
    """Why these versions cannot run a check that uses these features. A missing package is no gap."""
    for floor in _FLOORS:
        version = versions.get(floor.package)
        applies = floor.feature in features and (floor.on_any_device or not on_gpu)
        if applies and version and is_before(version, floor.since):
            name = floor.feature if floor.on_any_device else f"cpu-{floor.feature}"
            cause = f"{floor.package} {version} {floor.lack}"
            fix = f"If you need that, use {floor.package} {floor.since} or later."
            if not floor.on_any_device:
                fix = f"On a CPU, use {floor.package} {floor.since} or later."
            return Gap(name, cause, fix, floor.on_any_device)
    return None
