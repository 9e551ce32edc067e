"""The whole suite on real stacks: the sound ones pass, and those with a silent fault do not."""

import subprocess
import sys

import pytest

from envbuild.reports import Report
from payload.injected import ON_ANY_DEVICE, ON_TWO_RANKS
from payload.support import matching

pytestmark = pytest.mark.stack
T4 = {"gpu": "T4", "capability": "7.5", "count": 2, "cuda": "12.1"}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_the_cpu_stack_is_verified(suite, cpu_python):
    done = suite.run(cpu_python, "--require-hardware", hardware={"cpu_flags": ["avx2"]})
    assert done.failures == {}
    assert (done.report["verdict"], done.status) == ("verified", 0)
    assert done.report["limits"] == done.report["findings"] == []
    assert Report.parse(done.stdout).to_json() == done.report
    assert list(suite.cwd.iterdir()) == list(suite.temporary.iterdir()) == []

    # Whatever compares numbers is tight enough for a 2% error, and has a fault that test_checks.py injects.
    measured = [check for check in done.report["checks"] if "tolerance" in check]
    assert [c["id"] for c in measured if c["tolerance"] >= 0.02 and not c["id"].startswith("optimizer")] == []
    seen_to_fail = set()
    for injection in [*ON_ANY_DEVICE, ON_TWO_RANKS]:
        seen_to_fail |= matching(matching(done.ids(), *injection.runs), *injection.fails)
    assert done.ids() - seen_to_fail == matching(done.ids(), "import.*", "hardware.match")


def test_a_gpu_profile_without_its_gpus_is_only_built(suite, t4_python):
    done = suite.run(t4_python, hardware=T4, env=NO_GPU)
    assert done.failures == {}
    assert (done.report["verdict"], done.status) == ("built", 0)
    assert done.ids("passed", "cpu") == done.ids(device="cpu") >= {"job.resume-weights", "job.classifier-amp"}
    for device in ("cuda:0", "cuda:1"):
        assert done.ids("not-run", device) == done.ids(device=device) >= {"kernel.triton", "job.classifier"}
    assert done.ids("not-run", "cuda:0,1") == {"devices.trainer", "devices.ddp", "devices.ddp-trainer"}
    assert all(check["reason"] for check in done.report["checks"] if check["status"] == "not-run")

    limits = {limit["id"]: limit["fix"] for limit in done.report["limits"]}
    assert limits.keys() == {"job.resume", "job.load-pickle"}
    assert "save_only_model" in limits["job.resume"]
    assert not limits.keys() & done.ids(device="cpu")
    assert done.guards["trainer-data-parallel"] == "applied"


def test_gradients_lost_after_an_evaluation_are_caught_without_the_guards(suite, cpu_python):
    options = {"only": ["kernel.*.after-eval", "job.causal", "job.classifier*"], "faults": "avx512_bf16"}
    done = suite.run(cpu_python, env={"ENVBUILD_GUARDS_OFF": "all"}, **options)
    assert set(done.failures) == matching(done.ids(), "kernel.?[fp]4*", "job.causal")
    assert "no gradient at step 5, after an evaluation" in done.failures["job.causal"]
    assert done.report["findings"][0]["blames"] == ["bitsandbytes"]
    assert set(done.guards.values()) == {"off"}
    assert [limit["id"] for limit in done.report["limits"]] == ["job.classifier-amp"]

    assert suite.run(cpu_python, **options).failures == {}


@pytest.mark.parametrize(
    ("env", "limits"),
    [
        ({}, []),
        ({"ENVBUILD_GUARDS_OFF": "model-hub-kernels"}, ["hub-kernels"]),
        ({"USE_HUB_KERNELS": "YES"}, ["hub-kernels"]),
    ],
    ids=["guarded", "guard off", "kernels asked for"],
)
def test_models_load_without_the_hub(suite, cpu_python, tmp_path, env, limits):
    empty_cache = {"HF_HOME": str(tmp_path / "hub")}
    done = suite.run(
        cpu_python, only=["job.generate-8bit"], faults="kernels_for_the_cpu", env=env | empty_cache
    )
    assert done.ids("passed") == {"job.generate-8bit"}
    assert [limit["id"] for limit in done.report["limits"]] == limits


def test_adapters_that_peft_never_trains_are_caught(suite, t4_python, tmp_path):
    newer = tmp_path / "newer"
    install = ["pip", "install", "--python", t4_python, "--no-deps", "--target", newer, "peft==0.22.0"]
    subprocess.run([sys.executable, "-m", "uv", *install], check=True)
    done = suite.run(t4_python, only=["job.classifier", "kernel.nf4.backward"], path=[newer])
    assert set(done.failures) == {"job.classifier"}
    assert "no gradient at step 1" in done.failures["job.classifier"]
    assert done.report["findings"][0]["blames"] == ["peft", "transformers"]
