import os
import subprocess

import pytest

from support.cli import COMMAND, envbuild, envbuild_json
from support.wheels import make_wheel, pin


@pytest.fixture
def cache(tiny, own_cache):
    own_cache()
    return os.environ["ENVBUILD_CACHE_DIR"]


def test_pruning_keeps_what_the_profiles_here_need(tiny, cache):
    old = pin(make_wheel(tiny, "tiny-tool", "2.0", files={"old": os.urandom(300_000)}))
    envbuild("lock", "tiny", "-P", "tiny-tool")
    envbuild("run", "tiny", "--", "sh", "-c", "echo mine >~/notes")
    make_wheel(tiny, "tiny-tool", "3.0")
    envbuild("lock", "tiny", "-P", "tiny-tool")
    envbuild("run", "tiny", "--", "true")

    before = envbuild_json("cache")
    after = envbuild_json("cache", "prune")
    assert before["total_bytes"] - after["total_bytes"] == after["freed_bytes"] > 600_000
    assert not os.path.exists(f"{cache}/files/{old.sha256}")
    result = envbuild("run", "tiny", "--", "sh", "-c", "cat ~/notes")
    assert (result.stdout, result.stderr) == ("mine\n", "")

    emptied = envbuild_json("cache", "prune", "--all")["sizes"]
    assert [kind for kind, size in emptied.items() if size] == ["home"]


def test_pruning_leaves_what_a_running_job_uses(cache):
    command = [*COMMAND, "run", "tiny", "--", "sh", "-c", "echo ready; read go; tiny"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout.readline() == "ready\n"
        envbuild("cache", "prune", "--all")
        assert job.communicate("go\n")[0] == "hello from tiny\n"
    assert "Assembling" not in envbuild("build", "tiny").stderr
