import json
import subprocess
import sys
from pathlib import Path

import pytest

from envbuild.base.uv import run_uv
from support.projects import init_from, left_out, named, write
from support.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("project")

COMMIT = "0a" * 20


def uv(*words):
    result = run_uv([*words, "--offline", "--no-index", "--find-links", "wheels", "--python", sys.executable])
    assert result.returncode == 0, result.stderr


@pytest.fixture
def locked(project):
    """A project that uv has locked. Returns the commit of its git dependency."""
    make_wheel(project / "wheels", "top", requires=["below", "windows; os_name == 'nt'"])
    for name, version in (("below", "1.0"), ("below", "2.0"), ("windows", "1.0"), ("more", "1.0")):
        make_wheel(project / "wheels", name, version)
    write({"lib/pyproject.toml": 'project = {name = "lib", version = "1", dependencies = []}'})
    git = ["git", "-C", "lib", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *words], check=True)
    toml = f"""
        [project]
        name = "own"
        version = "1"
        requires-python = ">=3.11"
        dependencies = ["top>=1", "lib"]
        optional-dependencies.more = ["more"]
        [tool.uv]
        constraint-dependencies = ["below<2; python_version < '3.12'"]
        environments = ["python_version < '3.12'", "python_version >= '3.12'"]
        sources.lib = {{git = "{(project / "lib").as_uri()}", branch = "main"}}
    """
    write({"pyproject.toml": toml})
    uv("lock")
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


@pytest.mark.parametrize("source", [".", "uv.lock"])
def test_uv_lock(project, locked, source):
    profile = init_from({}, source, python="3.12")
    assert named(profile) == ["top>=1", f"lib @ git+{(project / 'lib').as_uri()}@{locked}"]
    assert profile.constraints == ("below==2.0", "more==1.0", "top==1.0", "windows==1.0")
    assert "below==1.0" in init_from({}, source).constraints


def test_uv_lock_alone(locked):
    Path("pyproject.toml").unlink()
    profile = init_from({}, "uv.lock", extras=["more"])
    assert [line.split()[0] for line in named(profile)] == ["lib", "top", "more"]
    assert profile.constraints == ("below==1.0", "more==1.0", "top==1.0", "windows==1.0")


def test_a_lock_that_is_not_read_is_listed(locked):
    assert "--from uv.lock" in left_out(init_from({}, "pyproject.toml"))


def test_a_pin_that_lags_behind_gives_way(locked):
    toml = Path("pyproject.toml").read_text().replace("top>=1", "top>=2")
    profile = init_from({"pyproject.toml": toml}, ".")
    assert "top==1.0" not in profile.constraints
    assert "the pin top==1.0" in left_out(profile)


@pytest.mark.parametrize(("file", "form"), [("pylock.toml", "pylock.toml"), ("r.txt", "requirements.txt")])
def test_what_uv_exports(locked, file, form):
    uv("export", "--frozen", "--format", form, "--output-file", file)
    profile = init_from({}, ["pyproject.toml", file])
    assert named(profile)[0] == "top>=1"
    assert named(profile)[1].endswith(locked)
    assert {"below==1.0", "top==1.0"} <= set(profile.constraints)
    assert "top==1.0" in named(init_from({}, file))


def test_pylock_with_extras():
    text = """
        packages = [
            {name = "a", version = "1"},
            {name = "b", version = "2", marker = "'train' in extras and os_name == 'posix'"},
        ]
    """
    assert named(init_from({"pylock.toml": text})) == ["a==1"]
    assert named(init_from({"pylock.toml": text}, extras=["train"]))[1].startswith("b==2")


POETRY_LOCK = f"""
    metadata.python-versions = "^3.12"
    [[package]]
    name = "Torch"
    version = "2.4.1+cu121"
    [[package]]
    name = "nvidia-nccl-cu12"
    version = "2.20.5"
    [[package]]
    name = "numpy"
    version = "1.26.4"
    groups = ["main", "dev"]
    markers = {{dev = "os_name == 'nt'"}}
    [[package]]
    name = "pytest"
    version = "8.0.0"
    groups = ["dev"]
    [[package]]
    name = "peft"
    source = {{type = "git", url = "https://example.org/p", resolved_reference = "{COMMIT}"}}
"""


def test_poetry_lock():
    peft = f"peft @ git+https://example.org/p@{COMMIT}"
    profile = init_from({"poetry.lock": POETRY_LOCK})
    assert (named(profile), profile.python) == (["torch==2.4.1", "numpy==1.26.4", peft], "3.12")
    toml = '[tool.poetry.dependencies]\ntorch = "*"\npeft.git = "https://example.org/p"'
    profile = init_from({"pyproject.toml": toml}, ".")
    assert (named(profile), profile.hardware.cuda) == (["torch", peft], "12.1")
    assert profile.constraints == ("numpy==1.26.4", "pytest==8.0.0", "torch==2.4.1")


def test_pipenv():
    pipfile = """
        requires.python_version = "3.10"
        dev-packages.pytest = "*"
        [packages]
        peft = "*"
        ray = {version = ">=2", extras = ["tune"], sys_platform = "== 'linux'"}
    """
    lock = {"_meta": {}, "default": {"peft": {"version": "==0.12.0"}, "numpy": {"version": "==1.26.4"}}}
    profile = init_from({"Pipfile": pipfile, "Pipfile.lock": json.dumps(lock)}, ".")
    assert named(profile) == ["peft", 'ray[tune]>=2 ; sys_platform == "linux"']
    assert (profile.python, profile.constraints) == ("3.10", ("numpy==1.26.4", "peft==0.12.0"))
    assert "--group dev" in left_out(profile)
