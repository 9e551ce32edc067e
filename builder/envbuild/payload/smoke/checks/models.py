"""Tiny random models, saved and loaded the way that real ones are."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from ..context import Context, Failure, KnownLimit, require
from ..inventory import has_before
from . import reference

VOCABULARY = 128
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
}


def llama() -> Any:
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**_SIZES, eos_token_id=None))


def deberta() -> Any:
    """An encoder as DeBERTa-v3 is published: with relative attention, and no pooler or classifier."""
    attention = {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]}
    if has_before("transformers", "4.53"):  # These may add positions in place, which checkpointing forbids.
        attention["position_biased_input"] = False
    config = transformers.DebertaV2Config(
        **_SIZES, **attention, share_att_key=True, pooler_hidden_size=64, initializer_range=0.05
    )
    return transformers.DebertaV2Model(config)


def save(context: Context, model: Any, name: str = "float") -> Path:
    folder = context.folder / name
    if context.rank == 0:
        # A model that was loaded from an earlier file may be mapped onto it, and would change with it.
        shutil.rmtree(folder, ignore_errors=True)
        model.save_pretrained(folder)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.barrier()
    return folder


def quantization(context: Context, bits: int, gpu_dtype: Any, skip: list[str] | None = None) -> Any:
    """People compute in a 16-bit type on a GPU, and in float32 on a CPU."""
    if bits == 8:
        return transformers.BitsAndBytesConfig(load_in_8bit=True, llm_int8_skip_modules=skip)
    return transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=gpu_dtype if context.on_gpu else torch.float32,
        llm_int8_skip_modules=skip,
    )


def quantized_llama(context: Context, plain: Any, bits: int, gpu_dtype: Any = torch.float16) -> Any:
    config = quantization(context, bits, gpu_dtype)
    return load(context, type(plain), save(context, plain), bits, quantization_config=config)


def load(context: Context, model_class: Any, folder: Path, bits: int, **options: Any) -> Any:
    """Load a model, and fail unless the linear layers of its blocks really are quantized."""
    import bitsandbytes as bnb  # The plain jobs run without it.

    device = torch.device(context.device).index if context.on_gpu else "cpu"
    model = load_offline(context, model_class, folder, device_map={"": device}, **options)
    kind = bnb.nn.Linear4bit if bits == 4 else bnb.nn.Linear8bitLt
    for name, layer in block_layers(model).items():
        require(isinstance(layer, kind), f"{name} is not quantized: it is a {type(layer).__name__}")
        try:
            reference.decode(layer)
        except Failure as failure:
            raise Failure(f"{name}: {failure}") from failure
    return model


def load_offline(context: Context, model_class: Any, folder: Path, **options: Any) -> Any:
    try:
        return model_class.from_pretrained(folder, **options)
    except ValueError as error:
        if "kernels-community" not in str(error):
            raise
    cause = (
        f"transformers {transformers.__version__} downloads kernels to load a model on this device, and "
        "fails without a network. The jobs ran without those kernels."
    )
    fix = "Pass use_kernels=False, set USE_HUB_KERNELS=NO, or turn on envbuild's guards."
    context.limits.append({"id": "hub-kernels", "cause": cause, "fix": fix})
    return model_class.from_pretrained(folder, use_kernels=False, **options)


def with_adapters(model: Any, task: str, targets: list[str]) -> Any:
    import peft  # Not every job needs it.

    if not has_before("peft", "0.4"):
        model = peft.prepare_model_for_kbit_training(model)
    elif getattr(model, "is_loaded_in_8bit", False):
        model = peft.prepare_model_for_int8_training(model)
    config = peft.LoraConfig(task_type=task, r=8, lora_alpha=16, lora_dropout=0.0, target_modules=targets)
    return peft.get_peft_model(model, config)


def block_layers(model: Any) -> dict[str, Any]:
    linear = {name: layer for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)}
    layers = {name: layer for name, layer in linear.items() if ".layer" in name}
    require(layers, "the model has no linear layers")
    return layers


@contextmanager
def unpickling(what: str, way_round: str) -> Iterator[None]:
    """transformers 4.52 and later will not unpickle anything with a torch before 2.6 (CVE-2025-32434)."""
    try:
        yield
    except ValueError as error:
        if "torch.load" not in str(error) or torch.__version__ >= "2.6":
            raise
        limit = f"transformers {transformers.__version__} will not {what} with torch {torch.__version__}."
        raise KnownLimit(limit, f"{way_round}, or use a profile with torch 2.6 or later.") from error
