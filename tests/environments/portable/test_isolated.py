import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import COMMAND, envbuild, envbuild_json
from support.released import contents
from support.wheels import make_wheel

INSTALL = ("install", "small", "--venv", "my venv", "--no-check")


def says(code, **env):
    command = ["my venv/bin/python", "-c", code]
    return subprocess.check_output(command, text=True, env=os.environ | env).strip()


def ran(*command, **options):
    return envbuild("run", "--venv", "my venv", *command, **options).stdout.strip()


def test_the_lock_settings_and_guards_arrive(small):
    assert envbuild_json(*INSTALL)["packages"]["tool"] == "1.0+cpu"
    code = (
        "import os, sys; print(os.environ['GREETING'], os.environ['DATA'], '_envbuild_guards' in sys.modules)"
    )
    assert says(code) == f"héllo '$x' {small}/my venv/data True"
    assert ran("--", "tool") == "hello"
    assert ran("--", "python", "-m", "pip", "freeze") == "tool==1.0+cpu"


def test_run_gives_the_profile_precedence_over_the_shell_and_options_over_both(small):
    envbuild(*INSTALL)
    show = ("--", "python", "-c", "import os; print(os.environ['GREETING'])")
    assert ran(*show, env={"GREETING": "shell", "PYTHONPATH": ""}) == "héllo '$x'"
    assert ran("-e", "GREETING=option", *show) == "option"
    assert ran("small", "--", "cat", input="piped") == "piped"
    ran("--", "sh", "-c", "exit 7", status=7)
    ran("--", "no-such-program", status=127)
    ran("cpu", "--", "true", status=2)
    assert "not an environment" in envbuild("run", "--venv", "profiles", "--", "true", status=2).stderr


def compile_library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", path, "-xc", "-", *flags], input=source, text=True, check=True
    )


def test_the_platforms_libraries_do_not_shadow_and_its_driver_is_found(small, tmp_path):
    envbuild(*INSTALL)
    (site,) = small.glob("my venv/lib/*/site-packages")
    own, theirs = site / "nvidia/cublas/lib", tmp_path / "toolkit"
    compile_library(own / "libcublas.so", "int which(void) { return 1; }")
    compile_library(theirs / "libcublas.so", "int which(void) { return 2; }")
    compile_library(theirs / "libcuda.so.1", "int driver(void) { return 580; }")
    compile_library(theirs / "stubs/libcuda.so.1", "int driver(void) { return 0; }")
    user = site / "tool/lib/libuser.so"
    link = (f"-L{own}", "-lcublas", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../../nvidia/cublas/lib")
    compile_library(user, "int which(void); int ask(void) { return which(); }", *link)
    code = f"from ctypes import CDLL; print(CDLL({str(user)!r}).ask(), CDLL('libcuda.so.1').driver())"
    env = {"LD_LIBRARY_PATH": f"{theirs}/stubs:{theirs}"}

    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == "2 0\n"
    assert says(code, **env) == "1 580"
    assert ran("--", "python", "-c", code, env=env) == "1 580"
    piped = subprocess.run(["my venv/bin/python", "-u", "-", "x"], input=f"{code}; exit(3)".encode(), env=env)
    assert piped.returncode == 3


def test_the_platforms_packages_do_not_shadow(small, tmp_path):
    envbuild(*INSTALL)
    for name in ("dist-packages/tool.py", "dist-packages/torchaudio.py", "other/tool.py", "mine/utils.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    code = "import tool, utils, importlib.util as u; print(hasattr(tool, 'main'), u.find_spec('torchaudio'))"
    path = f"{tmp_path}/dist-packages:{tmp_path}/mine"
    assert says(code, PYTHONPATH=path) == "True None"
    assert ran("--", "python", "-c", code, env={"PYTHONPATH": f"{tmp_path}/other:{path}"}) == "True None"


def test_uvs_variables_do_not_decide_what_is_installed(small):
    envbuild(*INSTALL, env={"UV_COMPILE_BYTECODE": "1", "UV_LINK_MODE": "symlink"})
    (module,) = small.glob("my venv/lib/*/site-packages/tool/__init__.py")
    assert not module.is_symlink() and not (module.parent / "__pycache__").exists()


def test_a_changed_lock_removes_what_it_dropped_and_keeps_the_users_own(small):
    shared = {"shared/data.txt": "x"}
    make_wheel(small / "wheels", "old-cuda", files=shared)
    make_wheel(small / "wheels", "new-cuda", files=shared)
    mine = make_wheel(small / "elsewhere", "mine")
    for name in ("old-cuda", "new-cuda"):
        Path("profiles/small.toml").write_text(f'python = "3.11"\npackages = ["{name}"]')
        envbuild(*INSTALL)
        ran("--", "python", "-m", "pip", "install", "--no-index", mine)
    listed = json.loads(ran("--", "python", "-m", "pip", "list", "--format=json"))
    assert {row["name"] for row in listed} == {"mine", "new-cuda", "pip"}
    assert list(small.glob("my venv/lib/*/site-packages/shared/data.txt"))


def uv(*words):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", "--no-cache", *words], check=True)


@pytest.mark.parametrize("version", ["0.9", "1.0+cpu"])
def test_a_package_is_replaced_only_in_a_venv_of_envbuilds(small, version):
    uv("venv", "--no-project", "-p3.11", "my venv")
    other = make_wheel(small / "elsewhere", "tool", version)
    uv("pip", "install", "-p", "my venv", other)
    before = contents(small / "my venv/lib")
    assert f"would replace packages in it: tool {version} -> 1.0+cpu" in envbuild(*INSTALL, status=2).stderr
    assert contents(small / "my venv/lib") == before

    uv("pip", "uninstall", "-p", "my venv", "tool")
    envbuild(*INSTALL)
    uv("pip", "install", "-p", "my venv", other)
    assert f"tool {version} -> 1.0+cpu" in envbuild(*INSTALL).stderr
    assert ran("--", "tool") == "hello"


def test_what_the_users_own_package_needs_is_neither_moved_nor_removed(small):
    def install(*packages, status=0):
        Path("profiles/small.toml").write_text(f'python = "3.11"\npackages = {list(packages)}')
        return envbuild(*INSTALL, status=status).stderr

    for version in ("1", "2", "3"):
        make_wheel(small / "wheels", "base", version)
    install("base==1")
    needs = ["base[more]<3", "base<2; sys_platform == 'win32'", "base<2; extra == 'old'"]
    uv(
        "pip",
        "install",
        "--no-deps",
        "-p",
        "my venv",
        make_wheel(small / "elsewhere", "mine", requires=needs),
    )
    assert "base 1 -> 2" in install("base==2")
    assert "needs base<3" in install("base==3", status=2)
    install("tool")
    assert [path.name for path in small.glob("my venv/lib/*/*/base-*")] == ["base-2.dist-info"]


@pytest.mark.parametrize("harm", ["edit", "edit later", "lose"])
def test_harm_to_one_venv_or_the_cache_reaches_no_other(small, tmp_path, harm):
    env = {"ENVBUILD_CACHE_DIR": tmp_path / "cache", "UV_FIND_LINKS": f"{small}/wheels,{small}/bundle/wheels"}
    envbuild("install", "small", "--venv", "first", "--no-check", env=env)
    (module,) = small.glob("first/lib/*/*/tool/__init__.py")
    if harm == "edit later":
        envbuild(*INSTALL, env=env)
    if harm == "lose":
        next(tmp_path.glob("cache/venvs/*/uv/*/*/tool/__init__.py")).unlink()
    else:
        module.write_text(module.read_text().replace("hello", "debug"))
    envbuild(*INSTALL, env=env)
    assert ran("--", "tool") == "hello"


def test_the_suite_in_a_venv_finds_its_spec(small):
    envbuild(*INSTALL)
    report = json.loads(ran("--", "envbuild-smoke", "--json", "--only", "packages.installed"))
    assert report["profile"] == "small"


def test_a_damaged_cache_is_repaired_and_a_wrong_source_refused(small, tmp_path):
    env = {"ENVBUILD_CACHE_DIR": tmp_path / "cache", "UV_FIND_LINKS": f"{small}/wheels,{small}/bundle/wheels"}
    envbuild("bundle", "small", "-o", "second", env=env)
    (wheel,) = small.glob("wheels/*.whl")
    (cached,) = [path for path in tmp_path.glob("cache/files/*") if path.read_bytes() == wheel.read_bytes()]
    good = wheel.read_bytes()
    bad = make_wheel(small / "wheels", "tool", "1.0+cpu").read_bytes()
    cached.write_bytes(bad)
    assert wheel.name in envbuild(*INSTALL, env=env, status=1).stderr
    assert not Path("my venv").exists()
    wheel.write_bytes(good)
    cached.write_bytes(bad)
    envbuild(*INSTALL, env=env)
    assert ran("--", "tool") == "hello"


def test_a_warm_install_reads_no_source_and_two_may_run_at_once(small):
    envbuild("install", "small", "--venv", "first", "--no-check")
    env = os.environ | {"UV_FIND_LINKS": str(small / "profiles"), "PIP_NO_INDEX": "1"}
    both = [subprocess.Popen([*COMMAND, *INSTALL], env=env) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    first, second = (next(small.glob(f"{venv}/lib/*/*/tool/__init__.py")) for venv in ("first", "my venv"))
    assert first.read_bytes() == second.read_bytes()


def test_the_wrong_python_changes_nothing(small, python312, make_platform):
    said = envbuild("install", "small", "--venv", "new/venv", "--python", python312, status=2).stderr
    assert "needs Python 3.11" in said and "3.12" in said
    assert not Path("new").exists()
    platform = make_platform(python=python312)
    before = platform.snapshot()
    envbuild("install", "small", "--venv", platform.folder, status=2)
    assert platform.snapshot() == before


def test_folders_that_are_not_fit_are_left_alone(small):
    assert "not a venv" in envbuild("install", "small", "--venv", "profiles", status=2).stderr
    assert os.listdir("profiles") == ["small.toml"]
    envbuild("install", "small", "--venv", "profiles/small.toml", status=2)
    venv = [
        sys.executable,
        "-m",
        "uv",
        "venv",
        "-q",
        "--no-project",
        "-p3.11",
        "--system-site-packages",
        "open",
    ]
    subprocess.run(venv, check=True)
    assert "system's packages" in envbuild("install", "small", "--venv", "open", status=2).stderr


def test_too_little_disk_is_found_first(small, offline, shared_cache):
    (small / "disk").mkdir()
    command = ["env", f"ENVBUILD_CACHE_DIR={shared_cache}", *COMMAND, "install", "small", "--venv", "disk/v"]
    script = '"$@"; status=$?; ls -A disk; exit $status'
    result = offline(
        "sh", "-c", script, "sh", *command, before="mount -t tmpfs -o size=1m x disk && ", status=1
    )
    assert "free, and this needs at least" in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    "words",
    [
        "install small",
        "install --venv v",
        "install small --venv v --here",
        "install small --venv v --dry-run",
        "install small --venv v --no-check --require-hardware",
        "install --here --locked",
        "install --here --python nowhere",
        "install --venv v --bundle nowhere",
        "run -- true",
        "run --venv v --runner docker -- true",
        "bundle small",
    ],
)
def test_wrong_calls(small, words):
    assert envbuild_json(*words.split(), status=2)["error"]["fix"]
    assert not Path("v").exists()


def test_many_small_wheels_arrive_and_one_of_them_moves(small):
    wheels = small / "wheels"
    names = [f"tiny-part{number}" for number in range(70)]
    for name in names:
        make_wheel(wheels, name, "1.0+cpu")
    (small / "profiles/many.toml").write_text(f'python = "3.11"\npackages = {names}\n')
    install = ("install", "many", "--venv", "my venv", "--no-check")
    envbuild(*install)
    assert sorted(ran("--", "python", "-m", "pip", "freeze").split()) == sorted(
        f"{n}==1.0+cpu" for n in names
    )

    make_wheel(wheels, "tiny-part0", "2")  # The smallest of all
    envbuild("lock", "many", "--upgrade-package", "tiny-part0")
    envbuild(*install)
    assert says("import tiny_part0 as a, tiny_part1 as b; print(a.VERSION, b.VERSION)") == "2 1.0+cpu"
