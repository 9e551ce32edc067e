"""LoRA fine-tunes through Trainer, written as users write them, with each library's defaults."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import transformers

from ..context import Context, Failure, KnownLimit, require
from ..inventory import has_before
from . import ddp, models
from .reference import compare, dtypes
from .training import (
    BATCH,
    STEPS,
    causal_data,
    make_trainer,
    resume_from,
    train,
    train_and_evaluate,
    train_and_resume,
    trained_weights,
)


def _classifier_trainer(context: Context, bits: int, rows: int = BATCH, **options: Any) -> Any:
    # Layers that the checkpoint lacks are initialised after loading, which quantized layers cannot be.
    config = models.quantization(context, bits, torch.float16, skip=["pooler", "classifier"])
    folder = models.save(context, models.deberta())
    model_class = transformers.DebertaV2ForSequenceClassification
    model = models.load(context, model_class, folder, bits, quantization_config=config, num_labels=2)
    model = models.with_adapters(model, "SEQ_CLS", ["query_proj", "value_proj"])
    # Each class has its own few words.
    data = [
        {"input_ids": torch.randint(1, 5, (8,)) + 4 * (row % 2), "labels": row % 2} for row in range(rows)
    ]
    return make_trainer(context, model, data, max_steps=STEPS, **options)


def _causal_trainer(context: Context, **options: Any) -> Any:
    torch.manual_seed(0)  # Every call gives the same model and data.
    # The other jobs take float16 on every GPU. This one takes the best type, so that a newer GPU tries both.
    dtype = dtypes(context)[-1]
    model = models.quantized_llama(context, models.llama(), 4, dtype)
    model = models.with_adapters(model, "CAUSAL_LM", ["q_proj", "v_proj", "down_proj"])
    if context.on_gpu:
        options.update(fp16=dtype == torch.float16, bf16=dtype == torch.bfloat16)
    return make_trainer(context, model, causal_data(), **options)


def classifier(context: Context) -> None:
    train(context, _classifier_trainer(context, 4))


def new_head_8bit(context: Context) -> None:
    try:
        train(context, _classifier_trainer(context, 8, optim="paged_adamw_8bit"))
    except AttributeError as error:
        if "memory_efficient_backward" not in str(error) or not has_before("peft", "0.14"):
            raise
        limit = "peft before 0.14 cannot put adapters on the 8-bit layers of bitsandbytes 0.45 and later."
        raise KnownLimit(limit, "Use 4-bit layers, or peft 0.14 or later.") from error


def classifier_amp(context: Context) -> None:
    try:
        train(context, _classifier_trainer(context, 4, fp16=context.on_gpu, bf16=not context.on_gpu))
    except RuntimeError as error:
        if "without overflow" not in str(error):
            raise
        limit = f"transformers {transformers.__version__} cannot run a quantized DeBERTa in mixed precision."
        way_round = "Leave fp16 and bf16 off in TrainingArguments, or turn on envbuild's guards."
        raise KnownLimit(limit, way_round) from error


def causal(context: Context) -> None:
    train_and_evaluate(context, partial(_causal_trainer, context))


def resume(context: Context) -> None:
    train_and_resume(context, partial(_causal_trainer, context))


def resume_weights(context: Context) -> None:
    """The way to resume that needs no pickle."""
    first = _causal_trainer(context, max_steps=3, save_strategy="steps", save_steps=3, save_only_model=True)
    train(context, first)
    # With no learning, the weights at the end are those that were restored.
    resumed = _causal_trainer(context, max_steps=5, learning_rate=0.0)
    watch = resume_from(context, resumed, 3)
    require(watch.steps == 2, f"the resumed run took {watch.steps} steps, not the 2 that were left")
    compare(context, "restored adapters", trained_weights(resumed), trained_weights(first), 0)


def two_gpus_visible(context: Context) -> None:
    """One process that sees two GPUs, as a notebook does."""
    trainer = _classifier_trainer(context, 4, rows=2 * BATCH)
    require(trainer.args.n_gpu == 2, f"Trainer counts {trainer.args.n_gpu} GPUs, not 2")
    if isinstance(trainer._wrap_model(trainer.model), torch.nn.DataParallel):
        fix = "Use transformers 5.6 or later, or an envbuild environment with its guards on, or show one GPU."
        reason = "Trainer wraps the 4-bit model in DataParallel, which cannot copy it"
        raise Failure(reason, ("transformers",), fix)
    train(context, trainer)
    trainer.evaluate()


def two_ranks(context: Context) -> None:
    ddp.join(context)
    options = {"ddp_backend": torch.distributed.get_backend(), "ddp_find_unused_parameters": False}
    trainer = _classifier_trainer(context, 4, rows=ddp.RANKS * BATCH, **options)
    require(trainer.args.world_size == ddp.RANKS, f"Trainer counts {trainer.args.world_size} ranks, not 2")
    train(context, trainer)
    ddp.require_equal_weights(trainer.model)
