import os
import subprocess
import sys
from pathlib import Path

import pytest

from envbuild.base import files
from envbuild.base.pruning import KINDS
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


def test_the_users_own_files_in_the_cache_folder_stay(project, tmp_path, monkeypatch):
    monkeypatch.setenv("ENVBUILD_CACHE_DIR", str(tmp_path / "scratch"))
    folders = [*KINDS, "tmp", "tmp/run42", "tmp/tmpab12cd34", "leases", "venvs/mine", "logs/run-1"]
    mine = [tmp_path / "scratch" / folder / "model.pt" for folder in folders]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("weights")
    left = tmp_path / "scratch/layers" / f".{'a' * 64}.envbuild.tmp"
    left.write_text("of a killed run")
    assert envbuild_json("cache", "prune", "--all")["total_bytes"] == 0
    assert [path.read_text() for path in mine] == ["weights"] * len(mine)
    assert (left.exists(), os.listdir(tmp_path / "scratch/tmp/run42")) == (False, ["model.pt"])


@pytest.mark.parametrize("kinds", [["roots"], ["roots", "trees"]])
def test_files_that_a_purge_took_come_back(cache, kinds):
    envbuild("run", "tiny", "--", "true")
    lost = [path for kind in kinds for path in Path(cache, kind).glob("*/opt/venv/lib/*/*/tiny_tool/*.py")]
    assert len(lost) == len(kinds)
    for path in lost:
        path.unlink()
    assert envbuild("run", "tiny", "--", "tiny").stdout == "hello from tiny\n"
    assert envbuild("run", "tiny", "--", "tiny").stderr == ""


def test_the_draft_of_a_killed_run_is_taken_over(tmp_path):
    code = "import os, sys, pathlib; from envbuild.base.files import replacing\n"
    code += "with replacing(pathlib.Path(sys.argv[1])) as file: file.write(bytes(99_999)); os._exit(9)"
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "image.tar"]).returncode == 9
    assert len(os.listdir(tmp_path)) == 1
    with files.replacing(tmp_path / "image.tar") as first:
        first.write(b"first")
        files.write(tmp_path / "image.tar", b"second")
    assert (os.listdir(tmp_path), (tmp_path / "image.tar").read_bytes()) == (["image.tar"], b"first")
