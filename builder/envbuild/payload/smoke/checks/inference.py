"""Generating with quantized models, and saving and loading them."""

from __future__ import annotations

from typing import Any

import torch
from transformers import LlamaForCausalLM

from ..context import Context, Failure, require
from ..inventory import has_before
from . import models, reference
from .reference import FLOAT32_TOLERANCE, INT8_TOLERANCE, compare
from .repacking import is_repacked, repacking_failure

_NEW_TOKENS = 6


def _prompt(context: Context, rows: int = 2) -> Any:
    return torch.randint(1, models.VOCABULARY, (rows, 8)).to(context.device)


def _logits(model: Any, tokens: Any) -> Any:
    with torch.no_grad():
        return model.eval()(tokens).logits


def generate(context: Context, bits: int) -> None:
    """Against a float model that has the decoded weights."""
    plain = models.llama()
    model = models.quantized_llama(context, plain, bits)
    for name, layer in models.block_layers(model).items():
        plain.get_submodule(name).weight.data = reference.decode(layer).float()
    check_generation(context, model, plain)


def check_generation(context: Context, model: Any, plain: Any) -> None:
    """Each step's logits, from the cache, against one pass of `plain`."""
    for rows in (1, 3):
        prompt = _prompt(context, rows)
        output = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=_NEW_TOKENS,
            do_sample=False,
            output_scores=True,
            return_dict_in_generate=True,
        )
        require(len(output.scores) == _NEW_TOKENS, f"{len(output.scores)} tokens came, not {_NEW_TOKENS}")
        wanted = _logits(plain, output.sequences.cpu())[:, -_NEW_TOKENS - 1 : -1]
        compare(context, f"logits at batch {rows}", torch.stack(output.scores, dim=1), wanted, INT8_TOLERANCE)


def reload(context: Context, bits: int) -> None:
    model = models.quantized_llama(context, models.llama(), bits)
    prompt = _prompt(context)
    # Before 0.45, an 8-bit layer's first call tiles its weight for the card, and a checkpoint may not say so.
    early = models.save(context, model, "quantized") if has_before("bitsandbytes", "0.45") else None
    before = _logits(model, prompt)
    repacked = is_repacked(model)  # Saving undoes it, but not exactly.
    folder = early or models.save(context, model, "quantized")
    reloaded = models.load(context, LlamaForCausalLM, folder, bits)
    try:
        compare(context, "logits after reloading", _logits(reloaded, prompt), before, FLOAT32_TOLERANCE)
    except Failure as failure:
        if not repacked:
            raise
        raise repacking_failure(str(failure)) from failure


def load_pickle(context: Context) -> None:
    """Many published models, DeBERTa-v3 among them, have only a pytorch_model.bin."""
    plain = models.llama()
    plain.config.save_pretrained(context.folder)
    torch.save(plain.state_dict(), context.folder / "pytorch_model.bin")
    way_round = "Use a revision of the model that has safetensors weights"
    with models.unpickling("load pytorch_model.bin", way_round):
        loaded = LlamaForCausalLM.from_pretrained(context.folder)
    prompt = _prompt(context)
    got = _logits(loaded.to(context.device), prompt)
    compare(context, "logits after loading", got, _logits(plain, prompt.cpu()), FLOAT32_TOLERANCE)
