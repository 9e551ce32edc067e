"""The main job on real stacks, from a wheel installed outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from envbuild.base.uv import run_uv
from envbuild.host import nvidia

pytestmark = pytest.mark.stack


@pytest.fixture(scope="module")
def installed(scratch):
    for words in (
        ["build", "--out-dir", scratch / "dist", Path(__file__).parents[2]],
        ["venv", "--python", sys.executable, scratch / "installed"],
        ["pip", "install", "--python", scratch / "installed", "--find-links", scratch / "dist", "WHEEL"],
    ):
        result = run_uv([next(scratch.glob("dist/*.whl")) if word == "WHEEL" else word for word in words])
        assert result.returncode == 0, result.stderr

    def envbuild(*words, status=0):
        result = subprocess.run(
            [scratch / "installed/bin/envbuild", *words, "--json"], capture_output=True, text=True
        )
        assert result.returncode == status, result.stdout[-3000:] + result.stderr[-3000:]
        return json.loads(result.stdout)

    return envbuild


def test_cpu_ends_verified(installed, project):
    result = installed("make", "cpu", "--require-hardware")
    assert (result["verdict"], result["runner"]) == ("verified", "sandbox")
    assert {check["status"] for check in result["checks"]} == {"passed"}
    assert result["image"]["layers"] < 40
    assert (project / "images/cpu/Dockerfile").is_file()
    assert {row["profile"]: row["state"] for row in installed("list")["profiles"]}["cpu"] == "verified"


@pytest.mark.engine
def test_cpu_passes_under_docker(installed, project, engine):
    result = installed("smoke", "cpu", "--runner", "docker")
    engine.images.remove(result["image"]["tag"])
    assert (result["verdict"], result["runner"]) == ("verified", "docker")


def test_t4_passes_all_that_can_run_here(installed, project):
    result = installed("make", "t4-cu121")
    statuses = {
        kind: {c["status"] for c in result["checks"] if c["device"].startswith(kind)}
        for kind in ("cpu", "cuda")
    }
    assert result["packages"]["torch"] == "2.4.1"
    assert statuses["cpu"] == {"passed"}
    if not nvidia.has_gpu():
        assert (result["verdict"], statuses["cuda"]) == ("built", {"not-run"})
        assert (
            installed("smoke", "t4-cu121", "--only", "host.*", "--require-hardware", status=1)["verdict"]
            == "built"
        )
