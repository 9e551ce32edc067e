"""The GPU checks, on a GPU. ENVBUILD_TEST_GPU_PYTHON names a Python with a CUDA stack and the guards."""

import os

import pytest

from payload.injected import ON_ANY_DEVICE, assert_caught

pytestmark = pytest.mark.gpu
GPU = "cuda:0"


@pytest.fixture
def run(suite):
    python = os.environ.get("ENVBUILD_TEST_GPU_PYTHON")
    if not python:
        pytest.skip("ENVBUILD_TEST_GPU_PYTHON is not set")

    def on_gpu(*globs, **options):
        return suite.run(python, only=[f"{glob}@{GPU}" for glob in globs], **{"profile": None, **options})

    return on_gpu


def test_a_sound_stack_is_verified(run):
    done = run()
    assert done.failures == {}
    assert done.report["verdict"] == "verified"
    assert {limit["id"] for limit in done.report["limits"]} <= {"job.resume", "job.load-pickle"}
    assert {"host.driver", "kernel.triton", "job.causal"} <= done.ids("passed", GPU)
    assert done.check("optimizer.paged-adamw-8bit", GPU)["paged"]
    assert "cuda" in done.check("kernel.library", GPU)["library"]


def test_another_gpu_runs_the_checks_but_verifies_nothing(run):
    done = run("*", profile="other", hardware={"gpu": "K80", "capability": "3.7"})
    assert done.ids("not-run") == {"hardware.match"}
    assert done.ids("passed", GPU) >= {"host.driver", "job.classifier"}
    assert (done.report["verdict"], done.status) == ("built", 0)


@pytest.mark.parametrize("injection", ON_ANY_DEVICE, ids=lambda injection: injection.faults)
def test_the_right_checks_report_a_fault(run, injection):
    done = run(*injection.runs, faults=injection.faults)
    assert_caught(done, injection)


def test_a_poisoned_context_fails_one_check(run):
    done = run("optimizer.*", faults="poisoned_context")
    assert "device-side assert" in done.failures["optimizer.adam-8bit"]
    assert done.ids("passed") == done.ids() - {"optimizer.adam-8bit"}


def test_state_that_is_not_paged_fails(run):
    assert set(run("optimizer.*", faults="no_paging").failures) == {
        "optimizer.paged-adamw",
        "optimizer.paged-adamw-8bit",
    }


def test_triton_without_a_compiler_fails(run):
    done = run("kernel.triton", "host.matmul", env={"CC": "/nonexistent/cc"})
    assert set(done.failures) == {"kernel.triton"}


def test_a_library_for_another_cuda_fails(run):
    done = run("kernel.library", "host.matmul", env={"BNB_CUDA_VERSION": "100"})
    assert set(done.failures) == {"kernel.library"}
