"""Runs Trainer, and watches every adapter's gradient at every step: a falling loss proves nothing."""

from __future__ import annotations

from typing import Any

import transformers

from ..context import Context, Failure, require
from .layers import is_repacked, repacking_failure

BATCH = 8
_CHECKPOINTING_FIX = (
    "peft 0.22 does this with transformers 4. Use peft 0.21 there, or pass "
    '`gradient_checkpointing_kwargs={"use_reentrant": False}` to prepare_model_for_kbit_training.'
)


class GradientWatch(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        self.model = model
        self.adapters = {name: weight for name, weight in model.named_parameters() if "lora_" in name}
        require(self.adapters, "the model has no adapters")
        self.steps = 0
        self.steps_after_evaluation = 0
        self.evaluated = False

    def on_evaluate(self, *args: Any, **kwargs: Any) -> None:
        self.evaluated = True

    def on_pre_optimizer_step(self, args: Any, state: Any, *others: Any, **kwargs: Any) -> None:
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
        expected = [name for name in sizes if self.steps or "lora_B" in name]
        if dead := [name for name in expected if sizes[name] == 0]:
            when = f"at step {step}" + (", after an evaluation" if self.evaluated else "")
            raise self._explain(f"{len(dead)} of {len(expected)} adapter matrices got no gradient {when}")
        self.steps += 1
        if self.evaluated:
            self.steps_after_evaluation += 1

    def _explain(self, reason: str) -> Failure:
        if is_repacked(self.model):
            return repacking_failure(reason)
        if not self.steps and transformers.__version__.startswith("4."):
            return Failure(reason, ("peft", "transformers"), _CHECKPOINTING_FIX)
        return Failure(reason)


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
    arguments = transformers.TrainingArguments(**settings)
    return transformers.Trainer(model=model, args=arguments, train_dataset=data, eval_dataset=data[:BATCH])


def train(context: Context, trainer: Any, checkpoint: str | None = None) -> GradientWatch:
    """Train, and fail unless every adapter got a gradient at every step and the loss fell."""
    watch = GradientWatch(trainer.model)
    trainer.add_callback(watch)
    trainer.train(resume_from_checkpoint=checkpoint)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    require(all(abs(loss) < float("inf") for loss in losses), "the loss became NaN or infinite")
    require(watch.steps > 1, f"only {watch.steps} of {len(losses)} steps had finite gradients")
    context.details.update(loss=[losses[0], losses[-1]], adapters=len(watch.adapters), steps=watch.steps)
    require(losses[-1] < 0.98 * losses[0], f"the loss did not fall: {losses[0]:.3f}, then {losses[-1]:.3f}")
    return watch
