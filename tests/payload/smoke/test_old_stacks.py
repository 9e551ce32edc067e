"""The whole suite on stacks that published projects pin."""

import subprocess
import sys

import pytest

from payload.support import matching
from support.cli import envbuild, envbuild_json

SOUND_OLD_STACK = """\
torch==2.0.0
numpy<2
bitsandbytes==0.41.1
scipy
transformers==4.34.0
peft==0.5.0
accelerate==0.23.0
"""
PLAIN_JOBS = {f"job.plain-{name}" for name in ("generate", "train", "resume", "lora")}


def overlay(python, folder, *pins):
    """A folder of other releases, to go before those of `python`."""
    install = ["pip", "install", "--python", python, "--no-deps", "--target", folder, *pins]
    subprocess.run([sys.executable, "-m", "uv", *install], check=True)
    return [folder]


@pytest.mark.projects
def test_a_sound_old_stack_ends_built(project, tmp_path):
    (tmp_path / "requirements.txt").write_text(SOUND_OLD_STACK)
    envbuild("init", "old", "--gpu", "A100", "--from", tmp_path / "requirements.txt")
    report = envbuild_json("make", "old", env={"CUDA_VISIBLE_DEVICES": ""})
    assert report["verdict"] == "built"
    on_cpu = [check for check in report["checks"] if check["device"] == "cpu"]
    assert {check["id"] for check in on_cpu if check["status"] == "passed"} >= PLAIN_JOBS | {"host.matmul"}
    reasons = {check["reason"] for check in on_cpu if check["status"] == "not-run"}
    assert reasons == {"bitsandbytes 0.41.1 quantizes only on a GPU"}
    assert [finding for finding in report["findings"] if finding["severity"] != "note"] == []
    assert "failed" not in {guard["state"] for guard in report["guards"]}


@pytest.mark.stack
def test_an_old_trainer_is_checked_without_quantization(suite, cpu_python, tmp_path):
    pins = ["transformers==4.36.2", "tokenizers==0.15.2", "huggingface-hub==0.25.2", "requests==2.32.3"]
    pins += ["urllib3==2.2.3", "charset-normalizer==3.4.0", "certifi", "idna", "peft==0.7.1"]
    old = overlay(cpu_python, tmp_path / "old", *pins)
    fitting = overlay(cpu_python, tmp_path / "fitting", "accelerate==0.25.0")

    done = suite.run(cpu_python, only=["job.*"], path=old + fitting)
    assert done.ids("passed") == PLAIN_JOBS - {"job.plain-resume"} | {"job.load-pickle"}
    assert [limit["id"] for limit in done.report["limits"]] == ["job.plain-resume"]
    assert done.report["verdict"] == "built"
    assert "failed" not in done.guards.values()

    too_new = overlay(cpu_python, tmp_path / "too-new", "accelerate==1.0.0")
    done = suite.run(cpu_python, only=["job.*"], path=old + too_new)
    assert set(done.failures) == PLAIN_JOBS - {"job.plain-generate"}
    (finding,) = done.report["findings"]
    assert "dispatch_batches" in finding["cause"]


@pytest.mark.stack
def test_the_first_bitsandbytes_for_the_cpu_runs_what_it_has(suite, cpu_python, tmp_path):
    old = overlay(cpu_python, tmp_path / "old", "bitsandbytes==0.46.1")
    done = suite.run(cpu_python, only=["kernel.*", "optimizer.*"], path=old)
    assert done.failures == {}
    assert done.ids("not-run") == matching(done.ids(), "kernel.fp4*", "optimizer.*")
