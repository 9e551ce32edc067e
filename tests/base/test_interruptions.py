"""Whatever happens to one build, the next gives the image that an undisturbed one would."""

import os
import random
import shutil
import signal
import subprocess

import pytest

from support.cli import COMMAND, envbuild_json
from support.wheels import make_wheel


@pytest.fixture
def digest(tiny, project, server, own_cache, tmp_path, monkeypatch):
    """The right digest. The test then gets a cache of its own, which has the base but not the wheel."""
    make_wheel(
        server.folder, "tiny-big", files={"big/data": random.Random(str(tmp_path)).randbytes(6_000_000)}
    )
    monkeypatch.setenv("UV_INDEX", f"{server.url}/simple")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    (project / "profiles/tiny.toml").write_text('python = "3.11"\npackages = ["tiny-tool", "tiny-big"]\n')
    digest = envbuild_json("build", "tiny")["image"]["digest"]
    own_cache()
    return digest


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_build(digest, server, tmp_path, number, status):
    server.faults = [("stall", 3_000_000)]
    with subprocess.Popen([*COMMAND, "build", "tiny"], stderr=subprocess.PIPE, text=True) as process:
        assert server.stalled.wait(100)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == status
    assert envbuild_json("build", "tiny")["image"]["digest"] == digest
    assert os.listdir(tmp_path / "cache/tmp") == []


def test_two_builds_at_once(digest, project):
    shutil.rmtree(project / "images")
    builds = [
        subprocess.Popen([*COMMAND, "build", "tiny"], stdout=subprocess.PIPE, text=True) for _ in range(2)
    ]
    assert [digest in build.communicate()[0] for build in builds] == [True, True]


def test_a_full_disk(tiny, tmp_path):
    digest = envbuild_json("build", "tiny")["image"]["digest"]
    script = """
        mount -t tmpfs -o size=150m none "$ENVBUILD_CACHE_DIR"
        "$@"; echo "status $?"
        mount -o remount,size=2g "$ENVBUILD_CACHE_DIR"
        umask 077; TZ=Asia/Tokyo taskset -c "$CORE" "$@"
    """
    (tmp_path / "small").mkdir()
    env = os.environ | {
        "ENVBUILD_CACHE_DIR": str(tmp_path / "small"),
        "CORE": str(min(os.sched_getaffinity(0))),
    }
    command = ["unshare", "-Urm", "sh", "-c", script, "-", *COMMAND, "build", "tiny"]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "The disk is full" in result.stderr
    assert "Traceback" not in result.stderr
    assert result.stdout.startswith("status 1\n")
    # That was also a cold build with another cache, umask, time zone and number of cores.
    assert digest in result.stdout
