"""Breaks a real stack from outside. FAULTS names the functions below to run in each worker of the suite."""

import ctypes
import os
import sys
import time


def _wrap(owner, name, replacement):
    stock = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: replacement(stock, *args, **kwargs))


def _layers(replacement):
    import bitsandbytes as bnb

    for layer in (bnb.nn.Linear4bit, bnb.nn.Linear8bitLt):
        _wrap(layer, "forward", replacement)


def _optimizer(name, before_step):
    import bitsandbytes as bnb

    def step(stock, self, *args, **kwargs):
        if type(self).__name__ == name:
            before_step(self)
        return stock(self, *args, **kwargs)

    _wrap(getattr(bnb.optim, name), "step", step)


def forward_scale():
    def forward(stock, self, x):
        y = stock(self, x)
        return y + 0.02 * y.detach()

    _layers(forward)


def backward_scale():
    _layers(lambda stock, self, x: stock(self, x + 0.02 * (x - x.detach())))


def dropped_gradient():
    _layers(lambda stock, self, x: stock(self, x.detach()))


def nan():
    _layers(lambda stock, self, x: stock(self, x) * float("nan"))


def unquantized():
    """Layers that keep their float weights and compute the right answer with them."""
    import bitsandbytes as bnb
    import torch

    for parameter in (bnb.nn.Params4bit, bnb.nn.Int8Params):
        parameter._quantize = lambda self, device: torch.Tensor.to(self, device)
    _layers(lambda stock, self, x: torch.nn.functional.linear(x, self.weight.to(x.dtype), self.bias))


def no_outlier_handling():
    def forward(stock, self, x):
        if hasattr(self, "state"):
            self.state.threshold = 0.0
        return stock(self, x)

    _layers(forward)


def quantize_scale():
    from bitsandbytes import functional

    for name in ("quantize_4bit", "int8_vectorwise_quant"):
        _wrap(functional, name, lambda stock, values, *args, **kwargs: stock(values * 1.02, *args, **kwargs))


def optimizer_scale():
    import bitsandbytes as bnb

    for name in ("Adam8bit", "PagedAdamW8bit", "PagedAdamW"):
        optimizer = getattr(bnb.optim, name)
        _wrap(optimizer, "__init__", lambda stock, *args, lr, **kwargs: stock(*args, lr=lr * 1.02, **kwargs))


def no_paging():
    import bitsandbytes as bnb
    import torch

    bnb.functional.get_paged = lambda *shape, dtype, device: torch.zeros(shape, dtype=dtype, device=device)


def no_library():
    from bitsandbytes import cextension

    cextension.lib = cextension.ErrorHandlerMockBNBNativeLibrary("not found")


def loaded_scale():
    """Whatever is read from a pickle is 2% off, and so are restored adapters."""
    import peft
    import torch

    def scaled(value):
        if isinstance(value, dict):
            return {key: scaled(item) for key, item in value.items()}
        return value * 1.02 if torch.is_tensor(value) and value.is_floating_point() else value

    def load_adapter(stock, self, *args, **kwargs):
        result = stock(self, *args, **kwargs)
        for name, weight in self.named_parameters():
            if "lora_B" in name:
                weight.data *= 1.02
        return result

    _wrap(torch, "load", lambda stock, *args, **kwargs: scaled(stock(*args, **kwargs)))
    _wrap(peft.PeftModel, "load_adapter", load_adapter)


def saved_scale():
    import bitsandbytes as bnb

    def save(stock, self, destination, prefix, keep_vars):
        stock(self, destination, prefix, keep_vars)
        for key in (prefix + "SCB", prefix + "weight.nested_absmax"):
            if key in destination:
                destination[key] = destination[key] * 1.02

    for layer in (bnb.nn.Linear4bit, bnb.nn.Linear8bitLt):
        _wrap(layer, "_save_to_state_dict", save)


def unsynchronised_ranks():
    import torch

    def forward(stock, self, *args, **kwargs):
        with self.no_sync():
            return stock(self, *args, **kwargs)

    _wrap(torch.nn.parallel.DistributedDataParallel, "forward", forward)


def bad_host():
    import torch

    def product(stock, left, right):
        return stock(left, right) * (1 if left.dtype == torch.float64 else 1.02)

    def total(stock, self, *args, **kwargs):
        result = stock(self, *args, **kwargs)
        return result * 1.02 if self.dtype == torch.float32 and self.dim() == 2 else result

    def move(stock, self, *args, **kwargs):
        moved = stock(self, *args, **kwargs)
        if moved.numel() > 100_000_000:
            moved.view(torch.int16).view(-1)[77_777_777] ^= 1
        return moved

    _wrap(torch.Tensor, "__matmul__", product)
    _wrap(torch.Tensor, "sum", total)
    _wrap(torch.Tensor, "to", move)


def segfault():
    _optimizer("Adam8bit", lambda self: ctypes.string_at(0))


def hang():
    _optimizer("PagedAdamW8bit", lambda self: time.sleep(3600))


def poisoned_context():
    """A device-side assert, after which every CUDA call of the process fails."""
    import torch

    def index_out_of_bounds(self):
        torch.zeros(4, device="cuda")[torch.tensor([9], device="cuda")].item()

    _optimizer("Adam8bit", index_out_of_bounds)


def rank_dies():
    import torch

    def forward(stock, self, *args, **kwargs):
        if torch.distributed.get_rank() == 1:
            os._exit(3)
        return stock(self, *args, **kwargs)

    _wrap(torch.nn.parallel.DistributedDataParallel, "forward", forward)


def avx512_bf16():
    """Take bitsandbytes' AVX512-BF16 path on a CPU without it, with a plain stand-in for that one kernel."""
    import bitsandbytes as bnb
    import torch
    from bitsandbytes import functional

    if functional.has_avx512bf16():
        return
    bnb.nn.modules.has_avx512bf16 = lambda: True

    def gemv_4bit(x, packed, out=None, state=None):
        rows, columns = state.shape
        codes = packed.data.reshape(-1, 32)
        codes = torch.cat([codes & 15, codes >> 4], dim=1).reshape(rows // 32, columns // 2, 32, 2)
        values = state.code[codes.transpose(1, 2).reshape(rows, columns).long()]
        weight = values * state.absmax.T.float().repeat_interleave(state.blocksize, dim=1)
        return (x.detach().float() @ weight.T).to(x.dtype)

    functional.gemv_4bit = gemv_4bit
    if "_envbuild_guards" in sys.modules and not os.environ.get("ENVBUILD_GUARDS_OFF"):
        from _envbuild_guards import cpu_4bit_gradients

        cpu_4bit_gradients.after(bnb)


def kernels_for_the_cpu():
    """Have transformers want a kernel from the hub on the CPU, as it does on a GPU."""
    from kernels import LayerRepository
    from transformers.integrations import hub_kernels

    repository = LayerRepository("kernels-community/activation", layer_name="Silu", version=1)
    hub_kernels.get_kernel_mapping_transformers()["SiLU"] = {"cpu": repository}


def count_workers():
    with open(os.environ["WORKER_LOG"], "a") as log:
        print(os.getpid(), file=log)


if "envbuild_smoke.worker" in " ".join(sys.orig_argv):
    for fault in os.environ.get("FAULTS", "").split():
        try:
            globals()[fault]()
        except Exception as error:  # site would print it and go on, without the fault.
            sys.exit(f"could not inject {fault}: {error!r}")
