"""The examples, on small real models from the Hugging Face Hub."""

import json
import os
import re
import struct
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.stack
EXAMPLES = Path(__file__).parents[2] / "examples"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def run(folder, *command):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def tensors(path):
    """Each tensor of a safetensors file: its dtype and its bytes."""
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + length])
    header.pop("__metadata__", None)
    body = memoryview(data)[8 + length :]
    return {name: (entry["dtype"], body[slice(*entry["data_offsets"])]) for name, entry in header.items()}


def assert_classifier_learned(folder, output):
    (accuracy,) = re.findall(r"held-out rows: (\d\.\d+)", output)
    assert float(accuracy) >= 0.75
    saved = tensors(folder / "classifier" / "adapter_model.safetensors")
    moved = [any(data) for name, (_, data) in saved.items() if "lora_B" in name]
    assert len(moved) == 36 and all(moved)
    assert any("classifier" in name for name in saved)


def test_the_classifier_learns(t4_python, tmp_path):
    output = run(tmp_path, t4_python, EXAMPLES / "lora_classifier.py", "--model", ENCODER)
    assert_classifier_learned(tmp_path, output)


def test_the_classifier_learns_on_two_ranks(cpu_python, tmp_path):
    # torchrun's own meeting point listens on every address. These ranks meet in a file.
    ranks = [cpu_python, Path(__file__).with_name("two_ranks.py")]
    output = run(tmp_path, *ranks, EXAMPLES / "lora_classifier.py", "--model", ENCODER, "--epochs=8")
    assert_classifier_learned(tmp_path, output)


def test_generation_answers(cpu_python, tmp_path):
    question = "What is the capital of France?"
    assert "Paris" in run(
        tmp_path, cpu_python, EXAMPLES / "generate_8bit.py", question, "--max-new-tokens=10"
    )


def test_an_8bit_model_reloads(cpu_python, tmp_path):
    assert "same logits" in run(tmp_path, cpu_python, EXAMPLES / "save_reload_8bit.py")
    saved = tensors(tmp_path / "model-8bit" / "model.safetensors")
    assert {dtype for name, (dtype, _) in saved.items() if name.endswith("proj.weight")} == {"I8"}
