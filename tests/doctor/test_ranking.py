"""What working environments print too must not hide the fault. The logs are made up."""

# ruff: noqa: E501, RUF001

import pytest

from envbuild.api.doctor import diagnose_text
from envbuild.doctor.names import all_signs

NOISE = {
    "deepspeed": "ld: cannot find -laio: No such file or directory\ncollect2: error: ld returned 1 exit status\n"
    "ld: /usr/local/cuda/lib64/libcufile.so: undefined reference to `dlvsym'",
    "bitsandbytes": "CUDA_SETUP: WARNING! libcudart.so not found in any environmental path. Searching on",
    "tensorflow": "E0000 cuda_dnn.cc:8] Unable to register cuDNN factory: one has already been registered\n"
    "AttributeError: 'MessageFactory' object has no attribute 'GetPrototype'",
    "pip": "ERROR: pip's dependency resolver does not take into account all the packages that are installed.\n"
    "alpha 1.0 requires fsspec==2024.1.0, but you have fsspec 2025.1.0 which is incompatible.",
    "optional": "Error caught was: No module named 'triton'\nCUDA extension not installed.",
    "destructor": "Exception ignored in: <function Engine.__del__>\nTraceback (most recent call last):\n"
    '  File "/site-packages/alpha/a.py", line 9, in __del__\n    self.pool.close()\n'
    "AttributeError: 'Engine' object has no attribute 'pool'",
    "launcher": 'Traceback (most recent call last):\n  File "/site-packages/torch/api.py", line 9, in run\n'
    "    raise ChildFailedError(\ntorch.distributed.elastic.multiprocessing.errors.ChildFailedError:\ntrain.py FAILED",
    "advice": "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.",
    "source": 'assert ready, "CUDA is not available"\ndtype = torch.bfloat16  # bf16 requires Ampere',
}
FAULTS = [
    "RuntimeError: CUDA error: no kernel image is available for execution on the device",
    "RuntimeError: CUDA error: an illegal memory access was encountered",
    "RuntimeError: the moon is full",
    "ImportError: cannot import name 'x' from 'transformers'",
    "Loading shards: 50% Killed",
    *(sign["example"] for sign in all_signs()[::7]),
]


def errors(text):
    return [(each.kind, each.blames) for each in diagnose_text(text).findings if each.severity == "error"]


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize("order", ["{noise}\n\n{fault}", "{fault}\n\n{noise}"])
def test_noise_changes_no_error(noise, order):
    for fault in filter(errors, FAULTS):
        assert errors(order.format(noise=NOISE[noise], fault=fault)) == errors(fault), fault


def test_a_survived_fault_is_still_the_answer_when_it_is_the_only_one():
    assert errors(NOISE["tensorflow"]) == [("protobuf", ("protobuf",))]


@pytest.mark.parametrize("text", ["提示{}，怎么办", "报错：{}。"])
@pytest.mark.parametrize("fault", ["Bus error", "Killed", "KeyError: 'text'"])
def test_a_message_inside_chinese_prose(text, fault):
    assert errors(text.format(fault)) == errors(fault) != []
