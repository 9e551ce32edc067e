"""How the suite treats the GPUs that a driver reports, with a stand-in for the driver's library."""

import subprocess
import sys

import pytest

from payload.support import FAULTS, fake_package

T4 = {"gpu": "T4", "capability": "7.5"}


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", FAULTS / "libcuda.c"], check=True
    )

    def environment(name="Tesla T4", capability=75, count=1, status=0):
        settings = {"GPU": name, "CAPABILITY": capability, "COUNT": count, "STATUS": status}
        return {
            "LD_LIBRARY_PATH": str(folder),
            "CUDA_VISIBLE_DEVICES": ",".join(f"GPU-{letter}" for letter in "abc"[:count]),
            **{f"FAKE_{key}": str(value) for key, value in settings.items()},
        }

    return environment


@pytest.mark.parametrize(
    ("wanted", "found", "matches"),
    [
        (T4, ("Tesla T4", 75), True),
        (T4, ("NVIDIA T400", 75), False),
        (T4, ("Tesla T4", 80), False),
        ({**T4, "count": 2}, ("Tesla T4", 75, 1), False),
        ({**T4, "count": 2}, ("Tesla T4", 75, 3), True),
        ({"gpu": "A100", "capability": "8.0"}, ("NVIDIA A100-SXM4-40GB", 80), True),
        ({"gpu": "A10", "capability": "8.0"}, ("NVIDIA A100-SXM4-40GB", 80), False),
        ({"gpu": "RTX 4090", "capability": "8.9"}, ("NVIDIA GeForce RTX 4090", 89), True),
    ],
)
def test_which_gpus_match(suite, driver, wanted, found, matches):
    done = suite.run(sys.executable, only=["hardware.match"], hardware=wanted, env=driver(*found))
    assert done.check("hardware.match", "cuda:0")["status"] == ("passed" if matches else "not-run")
    assert done.report["hardware"]["gpus"][0]["name"] == found[0]
    assert done.report["hardware"]["driver_cuda"] == "11.4"


@pytest.mark.parametrize(
    ("status", "verdict"), [(100, "built"), (34, "built"), (803, "failed"), (-1, "failed")]
)
def test_a_broken_driver_fails_and_an_idle_one_does_not(suite, driver, status, verdict):
    done = suite.run(sys.executable, only=["host.*@cuda:0"], hardware=T4, env=driver(status=status))
    assert done.report["verdict"] == verdict
    assert done.ids("not-run", "cuda:0") == done.ids(device="cuda:0")
    assert done.report["findings"][0]["blames"] == ["driver" if verdict == "failed" else "hardware"]


def test_each_gpu_gets_a_process_that_sees_only_it(suite, driver, tmp_path):
    fake_package(
        tmp_path / "site", "torch", "import os; raise ImportError(os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    fake_package(tmp_path / "site", "bitsandbytes", "")
    globs = ["import.torch", "devices.ddp@cuda:0,1"]
    done = suite.run(sys.executable, only=globs, hardware=T4, env=driver(count=3), path=[tmp_path / "site"])
    seen = {c["device"]: c["reason"] for c in done.report["checks"] if c["id"] == "import.torch"}
    assert seen == {"cpu": "ImportError"} | {
        f"cuda:{n}": f"ImportError: GPU-{x}" for n, x in enumerate("abc")
    }
    assert done.check("devices.ddp", "cuda:0,1")["reason"] == "torch does not import"


@pytest.mark.stack
@pytest.mark.parametrize(("name", "status"), [("Tesla T4", "failed"), ("Quadro RTX 4000", "not-run")])
def test_an_old_driver_fails_only_on_the_profiles_gpu(suite, driver, t4_python, name, status):
    done = suite.run(t4_python, only=["kernel.nf4.*@cuda:0"], hardware=T4, env=driver(name))
    check = done.check("host.driver", "cuda:0")
    assert (check["status"], done.status) == (status, int(status == "failed"))
    assert "CUDA 12.1, and the driver stops at CUDA 11" in check["reason"]
    assert done.check("kernel.nf4.forward", "cuda:0")["status"] == "not-run"


@pytest.mark.stack
def test_a_cpu_build_fails_on_the_profiles_gpu(suite, driver, cpu_python):
    done = suite.run(cpu_python, only=["host.driver"], hardware=T4, env=driver())
    assert "not a CUDA build" in done.failures["host.driver"]
    assert done.report["findings"][0]["blames"] == ["torch"]
