import json
import os
import shutil
import signal
import subprocess
import sysconfig
import tomllib
from pathlib import Path

import pytest

from support.cli import COMMAND, envbuild, envbuild_json
from support.wheels import make_wheel

SCRIPT = "[console_scripts]\nlib = lib:main"


def wants(*packages, more=""):
    Path("nb.toml").write_text(f"packages = {list(packages)!r}\n{more}")


def here(platform, *words, profile="nb.toml", **options):
    return envbuild_json("install", profile, "--here", "--python", platform.python, *words, **options)


@pytest.fixture
def needs_a_move(wheels, make_platform):
    """`extra` needs a newer `lib`, whose old release is on no index."""
    old = {"lib/__init__.py": "VERSION = '1'", "lib/gone/old.py": "", "lib/became_a_folder": ""}
    new = {"lib/__init__.py": "VERSION = '2'", "lib/new.py": "", "lib/became_a_folder/x": ""}
    platform = make_platform(("lib", "1", old, (), SCRIPT))
    make_wheel(wheels, "lib", "2", new, entry_points=SCRIPT)
    make_wheel(wheels, "extra", requires=["lib>=2", "torch"])
    wants("torch", "extra")
    return platform


def test_only_what_is_missing_is_added(wheels, make_platform, python312):
    platform = make_platform(("lib", "1"), python=python312)
    make_wheel(wheels, "torch", "2.14.0")
    make_wheel(wheels, "lib", "2")
    make_wheel(wheels, "extra", "1", requires=["torch>=2.4", "lib"])
    make_wheel(wheels, "extra", "2", requires=["torch>=2.4", "lib>=2"])
    make_wheel(wheels, "extra", "3", requires=["torch>=2.14"])
    wants("torch==2.14.0", "lib", "extra", more='[env]\nGREETING = "hello"')
    before = platform.snapshot()
    assert here(platform, "--dry-run")["moved"] == ["extra (none) -> 1"]
    assert platform.snapshot() == before and not Path("images").exists()

    result = here(platform, "--no-check")
    assert (result["moved"], result["restart_needed"]) == (["extra (none) -> 1"], True)
    assert "torch stays at 2.11.0+cu128" in result["warnings"][0]
    assert before.items() <= platform.snapshot().items()
    assert platform.says("import extra, os; print(extra.VERSION, os.environ['GREETING'])") == "1 hello"

    saved = Path(result["lock"]).read_text()
    assert tomllib.loads(saved)["python"] == "3.12" and str(wheels) not in saved
    again = here(platform, "--no-check")
    assert (again["moved"], again["restart_needed"]) == ([], False)
    assert Path(result["lock"]).read_text() == saved


def test_a_moved_package_leaves_nothing_behind_and_pip_can_remove_it(needs_a_move):
    platform = needs_a_move
    assert here(platform, "--no-check")["moved"] == ["extra (none) -> 1.0", "lib 1 -> 2"]
    assert sorted(os.listdir(platform.site / "lib")) == ["__init__.py", "became_a_folder", "new.py"]
    assert str(platform.python) in (platform.folder / "bin/lib").read_text()
    platform.uv("pip", "uninstall", "--python", platform.python, "lib")
    assert not list(platform.site.glob("lib*")) and not (platform.folder / "bin/lib").exists()


def test_the_silent_pair_is_repaired_with_one_move(wheels, make_platform):
    platform = make_platform(("transformers", "4.57.6"), ("peft", "0.22.0", None, ["transformers"]))
    make_wheel(wheels, "transformers", "5.27.1")
    make_wheel(wheels, "peft", "0.21.3", requires=["transformers"])
    wants("torch", "transformers", "peft")
    assert here(platform, "--dry-run")["moved"] == ["peft 0.22.0 -> 0.21.3"]
    wants("torch", "transformers", "peft>=0.22")
    assert here(platform, "--dry-run")["moved"] == ["transformers 4.57.6 -> 5.27.1"]
    wants("torch", "transformers<5", "peft>=0.22")
    assert "peft" in here(platform, status=1)["error"]["cause"]


def test_the_platforms_other_packages_are_broken_last_and_then_named(wheels, make_platform):
    platform = make_platform(("lib", "1"), ("bystander", "1", None, ["lib<3"]))
    for version in "23":
        make_wheel(wheels, "lib", version)
    wants("lib>=2")
    assert here(platform, "--dry-run")["moved"] == ["lib 1 -> 2"]
    wants("lib>=3")
    result = here(platform, "--dry-run")
    assert result["moved"] == ["lib 1 -> 3"] and "bystander needs lib<3" in result["warnings"][0]


def test_a_need_for_another_torch_is_refused(wheels, make_platform):
    platform = make_platform()
    make_wheel(wheels, "torch", "2.14.0")
    make_wheel(wheels, "extra", requires=["torch>=2.14"])
    wants("extra")
    before = platform.snapshot()
    assert "--venv" in here(platform, status=1)["error"]["fix"]
    assert platform.snapshot() == before


def test_a_package_further_down_the_path_is_hidden_and_not_touched(needs_a_move, make_platform):
    upper = make_platform(name="upper")
    (upper.site / "system.pth").write_text(str(needs_a_move.site))
    before = needs_a_move.snapshot()
    here(upper, "--no-check")
    assert upper.says("import lib; print(lib.VERSION)") == "2"
    assert needs_a_move.snapshot() == before


def test_a_failed_suite_puts_the_old_packages_back(needs_a_move):
    before = needs_a_move.snapshot()
    result = here(needs_a_move, status=1)
    assert (result["verdict"], result["applied"], result["lock"]) == ("failed", False, None)
    assert needs_a_move.snapshot() == before
    assert needs_a_move.says("import lib; print(lib.VERSION)") == "1"


def test_a_wheel_that_cannot_be_installed_changes_nothing(needs_a_move, wheels):
    make_wheel(wheels, "lib", "2", entry_points="[console_scripts]\nlib = ?!")
    before = needs_a_move.snapshot()
    assert "lib" in here(needs_a_move, status=1)["error"]["cause"]
    assert needs_a_move.snapshot() == before


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_install_is_taken_back(needs_a_move, ending):
    before = needs_a_move.snapshot()
    command = [*COMMAND, "install", "nb.toml", "--here", "--python", needs_a_move.python]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("smoke suite" in line for line in process.stderr)
        process.send_signal(ending)
    if ending == signal.SIGKILL:
        assert needs_a_move.snapshot() != before
        assert "lib 1 -> 2" in here(needs_a_move, "--dry-run")["moved"]
    assert needs_a_move.snapshot() == before


@pytest.mark.parametrize(("imported", "restart"), [("torch", False), ("lib", True)])
def test_a_kernel_is_told_to_restart_only_if_it_must(needs_a_move, imported, restart):
    code = (
        f"import site, sys; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
        f"import {imported}\n"
        "from envbuild import notebook\n"
        "result = notebook.here('nb.toml', check=False)\n"
        "import lib\n"
        "print(result.restart_needed, lib.VERSION, '_envbuild_guards' in sys.modules)"
    )
    lines = needs_a_move.says(code).splitlines()
    assert "  lib 1 -> 2" in lines
    assert lines[-1] == ("True 1 False" if restart else "False 2 True")


@pytest.mark.parametrize(
    ("call", "restart"),
    [
        ("main(['install', 'nb.toml', '--here', '--no-check', '--json'])", True),
        ("print(json.dumps(envbuild.install_here('nb.toml', check=False).to_json()))", False),
    ],
)
def test_only_the_command_line_cannot_be_the_kernel(needs_a_move, call, restart):
    code = (
        f"import json, site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
        f"import envbuild; from envbuild.cli.main import main; {call}"
    )
    assert json.loads(needs_a_move.says(code))["restart_needed"] == restart


def test_a_lock_that_cannot_be_saved_undoes_the_install(needs_a_move):
    before = needs_a_move.snapshot()
    here(needs_a_move, "--no-check", "--output", "nb.toml/saved.toml", status=1)
    assert needs_a_move.snapshot() == before


def test_a_saved_lock_becomes_a_bundle_of_the_added_wheels(
    wheels, make_platform, python312, offline, _small_project
):
    shutil.copy(next(_small_project.glob("bundle/wheels/uv-*.whl")), wheels)
    make_wheel(wheels, "extra", "1+cu128", requires=["lib", "torch"])
    wants("extra")
    first, second, third = (make_platform(("lib", "1"), python=python312, name=name) for name in "abc")
    lock = here(first, "--no-check", "--output", "saved.toml")["lock"]
    assert "--here" in envbuild("install", lock, "--venv", "v", status=2).stderr
    envbuild("bundle", lock, "--output", "bundle")
    assert sorted(name.split("-")[0] for name in os.listdir("bundle/wheels")) == ["extra", "uv"]

    install = ("bundle/install.py", "--here")
    before = second.snapshot()
    offline(second.python, *install, status=1)  # The suite sees that this is no real torch.
    assert second.snapshot() == before
    offline(second.python, *install, "--no-check", read_only=[Path("bundle").absolute()])
    assert second.says("import extra; print(extra.VERSION)") == "1+cu128"
    assert here(third, "--dry-run", profile=lock)["moved"] == ["extra (none) -> 1+cu128"]
    assert here(third, "--no-check", "--bundle", "bundle", profile="nb")["applied"]

    updated = make_platform(("lib", "1"), python=python312, name="d", torch="2.12.0+cu128")
    assert "torch 2.11.0+cu128" in offline(updated.python, *install, status=1).stderr
    assert "3.12" in here(make_platform(), profile=lock, status=1)["error"]["cause"]


def test_what_is_not_ours_to_change_is_refused(needs_a_move, bare_python):
    assert "no torch" in envbuild("install", "--here", "--python", bare_python, status=1).stderr
    here(needs_a_move, "--output", "nb.toml", status=2)
    Path("saved.toml").write_text("here-format = 1\nprofile = '../up'")
    assert "saved.toml" in here(needs_a_move, profile="saved.toml", status=2)["error"]["cause"]


def test_with_no_profile_the_gpus_are_this_machines(wheels, make_platform, tmp_path):
    stack = {"bitsandbytes": "0.51.0", "transformers": "5.27.1", "peft": "0.22.0", "accelerate": "1.16.0"}
    platform = make_platform(*stack.items())
    (smi := tmp_path / "nvidia-smi").write_text("#!/bin/sh\nyes 'Tesla T4, 580.82.07, 7.5' | head -2\n")
    smi.chmod(0o755)
    env = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "VIRTUAL_ENV": platform.folder,
        "CUDA_VISIBLE_DEVICES": "0,1",
    }
    result = envbuild_json("install", "--here", "--no-check", env=env)
    saved = tomllib.loads(Path(result["lock"]).read_text())
    assert (saved["cuda"], saved["wheels"]) == ("12.8", [])
    assert saved["settings"]["hardware"] == {"gpu": "T4", "count": 2, "cpu": "avx2"}
