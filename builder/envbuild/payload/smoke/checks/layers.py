"""4-bit and 8-bit layers against a float64 product with the weight decoded from their stored bytes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import bitsandbytes as bnb
import torch

from ..context import Context, Failure, require
from ..inventory import has_before
from . import reference
from .reference import INT8_TOLERANCE, compare, exact, tolerance
from .repacking import is_repacked, repacking_failure


class Shape(NamedTuple):
    batch: tuple[int, ...]
    inputs: int
    outputs: int
    bias: bool = False
    outliers: bool = False


# Kernels are chosen by the number of rows, and by whether the sizes fill whole blocks and tiles.
_SHAPES = (
    Shape((1,), 256, 128),
    Shape((16,), 256, 256),
    Shape((2, 24), 128, 320, bias=True),
    Shape((8,), 256, 64, bias=True, outliers=True),
    Shape((1, 1), 192, 48, bias=True),
    Shape((5,), 100, 37, bias=True),
)
# What each format costs on normal weights is 9%, 12% and 0.7%. This only rules out another weight altogether.
_FORMAT_LOSS = {"nf4": 0.11, "fp4": 0.15, "int8": 0.012}


def make_layer(kind: str, shape: Shape, dtype: Any, device: str) -> Any:
    weight = (torch.randn(shape.outputs, shape.inputs) * 0.02).to(dtype)
    quant_type, _, double = kind.partition("-")
    if kind == "int8":
        layer = bnb.nn.Linear8bitLt(
            shape.inputs, shape.outputs, shape.bias, has_fp16_weights=False, threshold=6.0
        )
    else:
        layer = bnb.nn.Linear4bit(shape.inputs, shape.outputs, shape.bias, dtype, bool(double), quant_type)
    layer.weight.data = weight.clone()
    if shape.bias:
        layer.bias.data = (torch.randn(shape.outputs) * 0.1).to(dtype)
    layer = layer.to(device)
    loss = reference.relative_error(reference.decode(layer), weight)
    require(loss < _FORMAT_LOSS[quant_type], f"the quantized weight is {loss:.1%} away from the original")
    return layer


class Case:
    """One layer and one input."""

    def __init__(self, context: Context, kind: str, shape: Shape, dtype: Any) -> None:
        self.context = context
        self.kind = kind
        self.dtype = dtype
        extras = [word for word in ("bias", "outliers") if getattr(shape, word)]
        size = "x".join(map(str, (*shape.batch, shape.inputs)))
        self.name = ", ".join([f"{reference.name(dtype)} {size} to {shape.outputs}", *extras])
        self.layer = make_layer(kind, shape, dtype, context.device)
        self.weight = reference.decode(self.layer)
        # Before 0.43, a 4-bit layer restores its weight in float16, whatever it was given.
        self.stored_in = torch.float16 if kind != "int8" and has_before("bitsandbytes", "0.43") else dtype
        inputs = torch.randn(*shape.batch, shape.inputs)
        if shape.outliers:  # Large enough that rounding the rest of the row with it would fail the check
            inputs[..., 7] = 30 * inputs[..., 7].sign()
        self.inputs = inputs.to(dtype).to(context.device)
        self.wanted = exact(self.inputs) @ self.weight.T + (exact(self.layer.bias) if shape.bias else 0)

    def check_output(self, output: Any, computed_in: Any) -> None:
        require(output.dtype == self.dtype, f"{self.name}: the output is {reference.name(output.dtype)}")
        allowed = INT8_TOLERANCE if self.kind == "int8" else self._tolerance(computed_in)
        compare(self.context, self.name, output, self.wanted, allowed)

    def evaluate(self) -> Any:
        try:
            with torch.no_grad():
                return self.layer.eval()(self.inputs.clone())
        except AssertionError as error:
            if "block_n" not in str(error):
                raise
            raise repacking_failure(f"{self.name}: the weight cannot be repacked ({error})") from error

    def check_gradients(self) -> None:
        inputs = self.inputs.clone().requires_grad_()
        output = self.layer.train()(inputs)
        upstream = torch.randn(output.shape).to(self.dtype)
        if not output.requires_grad:
            raise Failure(f"{self.name}: the output is cut off from its input, so no gradient flows")
        output.backward(upstream.to(self.context.device))
        self._check_gradient("input", inputs.grad, exact(upstream) @ self.weight)
        if self.layer.bias is not None:
            self._check_gradient("bias", self.layer.bias.grad, exact(upstream).flatten(0, -2).sum(dim=0))

    def _check_gradient(self, label: str, got: Any, want: Any) -> None:
        require(got is not None, f"{self.name}: the {label} got no gradient")
        compare(self.context, f"{self.name}: {label} gradient", got, want, self._tolerance(self.dtype))

    def _tolerance(self, computed_in: Any) -> float:
        return max(tolerance(computed_in), tolerance(self.stored_in))


def _cases(context: Context, kind: str, shapes: tuple[Shape, ...] = _SHAPES) -> Iterator[Case]:
    if kind != "int8" and not reference.takes_part_blocks(context):
        shapes = tuple(shape for shape in shapes if shape.inputs % reference.BLOCK == 0)
    for dtype in reference.dtypes(context):
        for shape in shapes:
            yield Case(context, kind, shape, dtype)


def forward(context: Context, kind: str) -> None:
    for case in _cases(context, kind):
        case.check_output(case.layer.train()(case.inputs.clone().requires_grad_()), case.dtype)


def backward(context: Context, kind: str) -> None:
    for case in _cases(context, kind):
        case.check_gradients()


def eval(context: Context, kind: str) -> None:
    for case in _cases(context, kind):
        # The CPU's inference kernel computes in bfloat16, whatever it is given.
        case.check_output(case.evaluate(), case.dtype if context.on_gpu else torch.bfloat16)


def after_eval(context: Context, kind: str) -> None:
    for case in _cases(context, kind, _SHAPES[1:3]):
        case.evaluate()
        try:
            case.check_gradients()
        except Failure as failure:
            if not is_repacked(case.layer):
                raise
            raise repacking_failure(f"after an evaluation, {failure}") from failure
