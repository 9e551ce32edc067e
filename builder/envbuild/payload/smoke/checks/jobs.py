"""LoRA fine-tunes through Trainer, written as users write them, with each library's defaults."""

from __future__ import annotations

from typing import Any

import peft
import torch
import transformers

from ..context import Context, Failure, KnownLimit, require
from . import ddp, models
from .reference import compare, dtypes
from .training import BATCH, make_trainer, train

_STEPS = 8


def _with_adapters(model: Any, task: str, targets: list[str]) -> Any:
    model = peft.prepare_model_for_kbit_training(model)
    config = peft.LoraConfig(task_type=task, r=8, lora_alpha=16, target_modules=targets)
    return peft.get_peft_model(model, config)


def _classifier_trainer(context: Context, bits: int, rows: int = BATCH, **options: Any) -> Any:
    # Layers that the checkpoint lacks are initialised after loading, which quantized layers cannot be.
    config = models.quantization(context, bits, torch.float16, skip=["pooler", "classifier"])
    folder = models.save(context, models.deberta())
    model_class = transformers.DebertaV2ForSequenceClassification
    model = models.load(context, model_class, folder, bits, quantization_config=config, num_labels=2)
    model = _with_adapters(model, "SEQ_CLS", ["query_proj", "value_proj"])
    # Each class has its own few words.
    data = [
        {"input_ids": torch.randint(1, 5, (8,)) + 4 * (row % 2), "labels": row % 2} for row in range(rows)
    ]
    return make_trainer(context, model, data, max_steps=_STEPS, **options)


def _causal_trainer(context: Context, **options: Any) -> Any:
    torch.manual_seed(0)  # Every call gives the same model and data.
    # The other jobs take float16 on every GPU. This one takes the best type, so that a newer GPU tries both.
    dtype = dtypes(context)[-1]
    model = models.quantized_llama(context, models.llama(), 4, dtype)
    model = _with_adapters(model, "CAUSAL_LM", ["q_proj", "v_proj", "down_proj"])
    tokens = torch.randint(1, models.VOCABULARY, (8,))
    data = [{"input_ids": tokens.roll(row), "labels": tokens.roll(row)} for row in range(BATCH)]
    if context.on_gpu:
        options.update(fp16=dtype == torch.float16, bf16=dtype == torch.bfloat16)
    return make_trainer(context, model, data, **options)


def _adapters(trainer: Any) -> Any:
    weights = [weight for name, weight in trainer.model.named_parameters() if "lora_B" in name]
    return torch.cat([weight.detach().flatten() for weight in weights])


def classifier(context: Context) -> None:
    train(context, _classifier_trainer(context, 4))


def new_head_8bit(context: Context) -> None:
    train(context, _classifier_trainer(context, 8, optim="paged_adamw_8bit"))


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
    options = {"eval_strategy": "steps", "eval_steps": _STEPS // 2}
    watch = train(context, _causal_trainer(context, max_steps=_STEPS, **options))
    require(watch.steps_after_evaluation, "no step came after an evaluation")


def resume(context: Context) -> None:
    """A run resumed half way ends with the weights of one that was never stopped."""
    whole = _causal_trainer(context, max_steps=4, save_strategy="steps", save_steps=2)
    train(context, whole)
    resumed = _causal_trainer(context, max_steps=4)
    way_round = "Set save_only_model=True, which resumes the weights and the step but not the optimizer"
    with models.unpickling("resume an optimizer's state", way_round):
        train(context, resumed, str(context.folder / "run" / "checkpoint-2"))
    # A resumed run repeats the same arithmetic. On a GPU, the order of sums may differ, in 16 bits.
    tolerance = 1e-2 if context.on_gpu else 1e-4
    compare(context, "adapters after resuming", _adapters(resumed), _adapters(whole), tolerance)


def resume_weights(context: Context) -> None:
    """The way to resume that needs no pickle."""
    first = _causal_trainer(context, max_steps=3, save_strategy="steps", save_steps=3, save_only_model=True)
    train(context, first)
    # With no learning, the weights at the end are those that were restored.
    resumed = _causal_trainer(context, max_steps=5, learning_rate=0.0)
    watch = train(context, resumed, str(context.folder / "run" / "checkpoint-3"))
    require(watch.steps == 2, f"the resumed run took {watch.steps} steps, not the 2 that were left")
    compare(context, "restored adapters", _adapters(resumed), _adapters(first), 0)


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
