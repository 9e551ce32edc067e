import json
import os
import pty
import subprocess
import sys

import pytest

from support.cli import COMMAND, envbuild, envbuild_json
from support.wheels import make_wheel


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["mkae", "cpu"], "Did you mean 'make'?"),
        (["make"], "envbuild make --help"),
        (["make", "cpu", "t4-cu12"], "Did you mean 't4-cu121'?"),
        (["make", "cpu", "--runner", "dokcer"], "Did you mean 'docker'?"),
        (["build", "cpu", "--builder", "nativ"], "Did you mean 'native'?"),
        (["build", "cpu", "--output", "."], "archive's own name"),
        (["build", "missing.toml"], "Check the path"),
        (["lock", "cpu", "--check", "--upgrade"], "one or the other"),
        (["run", "cpu"], "python train.py"),
        (["smoke", "cpu", "--python", "nowhere/python"], "path of a Python"),
    ],
)
def test_a_wrong_call_exits_2_with_a_remedy_and_writes_nothing(project, words, remedy):
    result = envbuild(*words, "--json", status=2)
    assert remedy in result.stderr
    assert remedy in json.loads(result.stdout)["error"]["fix"]
    assert os.listdir(project) == []


def test_list_shows_each_state(tiny, project):
    (project / "profiles/broken.toml").write_text("gpu = ")
    (project / "profiles/cpu.toml").write_text('extends = "cpu"\npackages = ["trl"]')
    listed = {row["profile"]: row for row in envbuild_json("list")["profiles"]}
    assert [listed[name]["state"] for name in ("tiny", "broken", "cpu")] == ["not locked", "invalid", "stale"]
    assert listed["t4-cu121"]["packages"]["torch"] == "2.4.1"
    assert "2 x T4" in envbuild("list").stdout


def test_one_failing_profile_does_not_stop_the_next(tiny, project):
    (project / "profiles/bad.toml").write_text('python = "3.11"\npackages = ["tiny-tool>5"]')
    bad, good = envbuild_json("lock", "bad", "tiny", status=1)["results"]
    assert "tiny-tool>5" in bad["error"]["cause"]
    assert good["packages"]["tiny-tool"] == "1.0"


def test_bars_on_a_terminal_and_plain_lines_elsewhere(tiny, project):
    make_wheel(tiny, "tiny-tool", files={"new": os.urandom(99)})
    reader, terminal = pty.openpty()
    with subprocess.Popen([*COMMAND, "build", "tiny"], stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        shown = subprocess.run(["cat"], stdin=reader, capture_output=True).stdout
    os.close(reader)
    assert b"Assembling" in shown
    assert b"0:00:" in shown

    make_wheel(tiny, "tiny-tool", "2.0", files={"new": os.urandom(99)})
    envbuild("lock", "tiny", "-P", "tiny-tool")
    result = envbuild("build", "tiny")
    assert "Assembling" in result.stderr
    assert "\x1b" not in result.stderr + result.stdout
    assert "envbuild smoke tiny" in result.stdout


def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "envbuild", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "envbuild.cli" in imported
    assert not imported & {"requests", "rich", "jinja2", "docker", "packaging", "tomlkit", "torch"}


@pytest.mark.parametrize("words", [["list", "--json"], ["list"], ["nothing", "--json"]])
def test_output_that_cannot_be_written_gives_no_traceback(project, words):
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "w") as full, open(writer, "w") as closed:
        for output, status in ((full, 1), (closed, 141)):
            done = subprocess.run([*COMMAND, *words], stdout=output, stderr=subprocess.PIPE, text=True)
            assert (done.returncode, "Error" in done.stderr) == (status, False), done.stderr
