"""Runs Trainer, and watches every adapter's gradient at every step: a falling loss proves nothing."""

from __future__ import annotations

import functools
import os
import pickle
from collections.abc import Callable
from typing import Any

import torch
import transformers

from ..context import Context, Failure, KnownLimit, require
from ..inventory import has_before
from . import models
from .reference import compare
from .repacking import is_repacked, repacking_failure

BATCH = 8
STEPS = 8
# What earlier releases call these arguments
_FORMER_NAMES = {"use_cpu": "no_cuda", "eval_strategy": "evaluation_strategy"}
_CHECKPOINTING_FIX = (
    "peft 0.22 does this with transformers 4. Use peft 0.21 there, or pass "
    '`gradient_checkpointing_kwargs={"use_reentrant": False}` to prepare_model_for_kbit_training.'
)


class GradientWatch(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        self.model = model
        # In a full fine-tune, every weight counts as an adapter.
        self.is_lora = hasattr(model, "peft_config")
        weights = model.named_parameters()
        self.adapters = {name: weight for name, weight in weights if "lora_" in name or not self.is_lora}
        require(self.adapters, "the model has no adapters")
        self.steps = 0
        self.steps_after_evaluation = 0
        self.evaluated = False

    def on_evaluate(self, *args: Any, **kwargs: Any) -> None:
        self.evaluated = True

    def attach(self, trainer: Any) -> None:
        """Old releases have no callback between the backward pass and the optimizer's step."""
        stock_step = trainer.training_step

        @functools.wraps(stock_step)
        def training_step(*args: Any, **kwargs: Any) -> Any:
            loss = stock_step(*args, **kwargs)
            self._check(trainer.args, trainer.state)
            return loss

        trainer.training_step = training_step
        trainer.add_callback(self)

    def _check(self, args: Any, state: Any) -> None:
        step = state.global_step + 1
        sizes = {
            name: 0.0 if weight.grad is None else float(weight.grad.abs().max())
            for name, weight in self.adapters.items()
        }
        if not all(size < float("inf") for size in sizes.values()):
            # With float16, the loss scaler finds its scale by overflowing, and skips those steps.
            require(args.fp16, f"an adapter's gradient holds NaN or infinity at step {step}")
            return
        # B starts at zero, so A has no gradient until B has moved.
        expected = [name for name in sizes if self.steps or "lora_A" not in name]
        if dead := [name for name in expected if sizes[name] == 0]:
            when = f"at step {step}" + (", after an evaluation" if self.evaluated else "")
            raise self._explain(f"{len(dead)} of {len(expected)} adapter matrices got no gradient {when}")
        self.steps += 1
        if self.evaluated:
            self.steps_after_evaluation += 1

    def _explain(self, reason: str) -> Failure:
        if is_repacked(self.model):
            return repacking_failure(reason)
        if (
            self.is_lora
            and not self.steps
            and has_before("transformers", "5")
            and not has_before("peft", "0.22")
        ):
            return Failure(reason, ("peft", "transformers"), _CHECKPOINTING_FIX)
        return Failure(reason)


def causal_data() -> list[dict[str, Any]]:
    tokens = torch.randint(1, models.VOCABULARY, (8,))
    return [{"input_ids": tokens.roll(row), "labels": tokens.roll(row)} for row in range(BATCH)]


def make_trainer(context: Context, model: Any, data: list[dict[str, Any]], **options: Any) -> Any:
    settings = {
        "output_dir": str(context.folder / "run"),
        "per_device_train_batch_size": BATCH,
        "learning_rate": 5e-3,
        "lr_scheduler_type": "constant",
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
        "label_names": ["labels"],
        "remove_unused_columns": False,
        "use_cpu": not context.on_gpu,
        **options,
    }
    for name, former in _FORMER_NAMES.items():
        if name in settings and name not in transformers.TrainingArguments.__dataclass_fields__:
            settings[former] = settings.pop(name)
    # transformers 4 keeps an earlier job's mixed precision here, for every later one in the process.
    os.environ.pop("ACCELERATE_MIXED_PRECISION", None)
    arguments = transformers.TrainingArguments(**settings)
    return transformers.Trainer(model=model, args=arguments, train_dataset=data, eval_dataset=data[:BATCH])


def train(context: Context, trainer: Any, checkpoint: str | None = None) -> GradientWatch:
    """Train, and fail unless every adapter got a gradient at every step and the loss fell."""
    watch = GradientWatch(trainer.model)
    watch.attach(trainer)
    trainer.train(resume_from_checkpoint=checkpoint)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    require(all(abs(loss) < float("inf") for loss in losses), "the loss became NaN or infinite")
    require(watch.steps > 1, f"only {watch.steps} of {len(losses)} steps had finite gradients")
    context.details.update(loss=[losses[0], losses[-1]], adapters=len(watch.adapters), steps=watch.steps)
    require(losses[-1] < 0.98 * losses[0], f"the loss did not fall: {losses[0]:.3f}, then {losses[-1]:.3f}")
    return watch


def train_and_evaluate(context: Context, new_trainer: Callable[..., Any]) -> None:
    watch = train(context, new_trainer(max_steps=STEPS, eval_strategy="steps", eval_steps=STEPS // 2))
    require(watch.steps_after_evaluation, "no step came after an evaluation")


def train_and_resume(context: Context, new_trainer: Callable[..., Any]) -> None:
    """A run resumed half way ends with the weights of one that was never stopped."""
    whole = new_trainer(max_steps=4, save_strategy="steps", save_steps=2)
    train(context, whole)
    resumed = new_trainer(max_steps=4)
    way_round = "Set save_only_model=True, which resumes the weights and the step but not the optimizer"
    with models.unpickling("resume an optimizer's state", way_round):
        resume_from(context, resumed, 2)
    # A resumed run repeats the same arithmetic. On a GPU, the order of sums may differ, in 16 bits.
    tolerance = 1e-2 if context.on_gpu else 1e-4
    compare(context, "adapters after resuming", trained_weights(resumed), trained_weights(whole), tolerance)


def resume_from(context: Context, trainer: Any, step: int) -> GradientWatch:
    try:
        return train(context, trainer, str(context.folder / "run" / f"checkpoint-{step}"))
    except pickle.UnpicklingError as error:
        if "numpy" not in str(error) or not has_before("transformers", "4.47"):
            raise
        limit = f"transformers {transformers.__version__} cannot resume a run with torch {torch.__version__}."
        way_round = "For your own checkpoints, set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1. Or use torch<2.6."
        raise KnownLimit(limit, way_round) from error


def trained_weights(trainer: Any) -> Any:
    """The adapters' B matrices, which start at zero, or all the weights of a model that has none."""
    weights = dict(trainer.model.named_parameters())
    chosen = [weight for name, weight in weights.items() if "lora_B" in name] or weights.values()
    return torch.cat([weight.detach().flatten() for weight in chosen])
