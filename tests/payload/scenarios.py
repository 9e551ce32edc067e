"""What test_guards.py runs inside a real stack. Each function's result is printed as JSON."""

import contextlib
import copy
import ctypes
import io
import json
import pickle
import sys
from pathlib import Path


def evaluate_then_use(folder):
    import bitsandbytes as bnb
    import sitecustomize
    import torch

    sitecustomize.avx512_bf16()
    calls = []
    kernel = bnb.functional.gemv_4bit
    bnb.functional.gemv_4bit = lambda *args, **kwargs: calls.append(1) or kernel(*args, **kwargs)

    def make(outputs=64):
        return bnb.nn.Linear4bit(128, outputs, quant_type="nf4", compress_statistics=False).to("cpu")

    def infer(layer, inputs):
        with torch.inference_mode():
            return layer.eval()(inputs)

    def weight(layer):  # As peft reads it to merge an adapter
        return bnb.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state)

    def is_right(layer, inputs):
        return bool((infer(layer, inputs) - inputs @ weight(layer).T - layer.bias).abs().max() < 0.02)

    def gradient(layer, between=lambda: None):
        inputs = x.clone().requires_grad_()
        output = layer(inputs)
        between()
        output.sum().backward()
        return inputs.grad

    torch.manual_seed(0)
    layer, x = make(), torch.randn(4, 128)
    before, wanted = weight(layer), gradient(layer)
    saved = copy.deepcopy(layer.state_dict())
    seen = {"right output": is_right(layer, x), "fast kernel": calls == [1]}
    seen["same weight"] = torch.equal(weight(layer), before)
    seen["same state_dict"] = all(torch.equal(saved[key], value) for key, value in layer.state_dict().items())
    seen["gradient in eval mode"] = torch.equal(gradient(layer), wanted)
    seen["gradient in train mode"] = torch.equal(gradient(layer.train()), wanted)
    seen["evaluation before backward"] = torch.equal(gradient(layer, lambda: infer(layer, x)), wanted)
    seen["strided input"] = is_right(layer, torch.randn(128, 4).T)
    seen["pickled copy"] = is_right(pickle.loads(pickle.dumps(layer)), x)
    seen["odd shape"] = is_right(make(48), x)
    layer.weight = make().weight
    seen["replaced weight"] = is_right(layer, x)
    with torch.no_grad():
        layer.weight.copy_(make().weight)
    seen["overwritten weight"] = is_right(layer, x)
    with torch.inference_mode():
        seen["made in inference mode"] = is_right(make(), x)
    seen["wrong width refused"] = True
    with contextlib.suppress(RuntimeError):
        infer(layer, x[:, :96])
        seen["wrong width refused"] = False
    return seen


def import_bitsandbytes(folder):
    def pretend_avx512_bf16(path, load=ctypes.cdll.LoadLibrary):
        library = load(path)
        library.has_avx512bf16_cpu = lambda: 1
        return library

    ctypes.cdll.LoadLibrary = pretend_avx512_bf16
    with contextlib.redirect_stderr(io.StringIO()) as output:
        import bitsandbytes  # noqa: F401
    import kernels

    return {"asked": bool(kernels.asked), "warned": "kernels-community" in output.getvalue()}


def two_gpus_counted(folder):
    """The suite's own two-GPU check, on the CPU, with a Trainer that believes in two GPUs."""
    import torch
    import transformers
    from envbuild_smoke.checks import jobs
    from envbuild_smoke.context import Context, Failure

    def count_two(self, *args, stock=transformers.Trainer.__init__, **kwargs):
        kwargs["args"]._n_gpu = 2
        stock(self, *args, **kwargs)

    transformers.Trainer.__init__ = count_two
    torch.manual_seed(0)
    try:
        jobs.two_gpus_visible(Context("cpu", folder))
    except Failure as failure:
        return str(failure)
    return "trained"


print(json.dumps(globals()[sys.argv[1]](Path(sys.argv[2]))))
