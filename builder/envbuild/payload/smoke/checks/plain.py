"""Jobs on a model that is not quantized. Where the others cannot run, these show that the packages fit."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ..context import Context
from . import inference, models, training


def _llama(context: Context) -> Any:
    torch.manual_seed(0)  # Every call gives the same model and data.
    model = models.llama()
    return models.load_offline(context, type(model), models.save(context, model))


def _trainer(context: Context, **options: Any) -> Any:
    return training.make_trainer(context, _llama(context), training.causal_data(), **options)


def generate(context: Context) -> None:
    model = _llama(context)
    inference.check_generation(context, model, model)


def train(context: Context) -> None:
    training.train_and_evaluate(context, partial(_trainer, context))


def resume(context: Context) -> None:
    training.train_and_resume(context, partial(_trainer, context))


def lora(context: Context) -> None:
    model = models.with_adapters(_llama(context), "CAUSAL_LM", ["q_proj", "v_proj", "down_proj"])
    training.train_and_evaluate(
        context, partial(training.make_trainer, context, model, training.causal_data())
    )
