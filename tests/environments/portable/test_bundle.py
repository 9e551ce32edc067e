import ast
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbuild.base.errors import EnvbuildError
from envbuild.environments.here import lock as here_lock
from envbuild.environments.portable.bundle import Manifest
from envbuild.environments.portable.install_spec import InstallSpec
from envbuild.model.wheel import Wheel
from support.cli import envbuild, envbuild_json
from support.wheels import make_wheel

TWO_RANKS = """
import accelerate, torch
state = accelerate.Accelerator(cpu=True)
state.print("sum of ranks", state.reduce(torch.tensor(state.process_index + 1)).item())
state.end_training()
"""


@pytest.mark.stack
def test_a_cpu_bundle_ends_verified_with_only_python(project, offline, bare_python):
    try:
        envbuild("bundle", "cpu", "--output", "upload")
        command = (bare_python, "upload/install.py", "--venv", "venv", "--json", "--require-hardware")
        report = json.loads(offline(*command, read_only=[project / "upload"]).stdout)
        assert report["verdict"] == "verified"
        assert report["packages"]["torch"].endswith("+cpu")
        assert sorted(os.listdir()) == ["upload", "venv"]

        Path("ranks.py").write_text(TWO_RANKS)
        launch = ("accelerate", "launch", "--multi_gpu", "--num_processes=2", "--main_process_port=29617")
        assert "sum of ranks 3" in envbuild("run", "--venv", "venv", "--", *launch, "ranks.py").stdout
    finally:
        for folder in ("upload", "venv"):
            shutil.rmtree(folder, ignore_errors=True)


def test_names_survive_an_upload(small, offline, bare_python):
    paths = list((small / "bundle").rglob("*"))
    assert all(re.fullmatch(r"[A-Za-z0-9._-]+", path.name) and not path.is_symlink() for path in paths)
    assert not [path for path in paths if path.suffix in (".zip", ".gz", ".tar")]
    # An archive of the folder is unpacked one level deeper, and Git on Windows changes line ends.
    Path("bundle/wheels").rename("deeper")
    Path("bundle/wheels").mkdir()
    Path("deeper").rename("bundle/wheels/wheels")
    for name in ("install.py", "lock.toml", "bundle.json"):
        Path("bundle", name).write_bytes(Path("bundle", name).read_bytes().replace(b"\n", b"\r\n"))
    offline(bare_python, "bundle/install.py", "--venv", "venv", "--no-check")
    assert subprocess.check_output(["venv/bin/tool"]) == b"hello\n"


def test_a_changed_or_missing_file_is_refused_by_name(small, bare_python):
    for path in [path for path in Path("bundle").rglob("*") if path.is_file()]:
        good = path.read_bytes()
        for position in (len(good) // 2, len(good) - 1, None):
            if position is None:
                path.unlink()
            else:
                path.write_bytes(good[:position] + bytes([good[position] ^ 1]) + good[position + 1 :])
            own = subprocess.run([bare_python, "bundle/install.py", "--venv", "v"], capture_output=True)
            assert own.returncode and path.name.encode() in own.stderr
            assert not Path("v").exists()
        path.write_bytes(good + b" ")
        assert path.name in envbuild("install", "--venv", "v", "--bundle", "bundle", status=1).stderr
        assert not Path("v").exists()
        path.write_bytes(good)


def test_the_command_needs_no_profile_cache_or_network(small, offline):
    shutil.rmtree("profiles")
    shutil.rmtree("images")
    command = (sys.executable, "-m", "envbuild", "install", "--no-check", "--bundle", "bundle")
    offline(*command, "small", "--venv", "venv", read_only=[small / "bundle"])
    assert "héllo" in envbuild("run", "--venv", "venv", "--", "printenv", "GREETING").stdout
    assert "not cpu" in offline(*command, "cpu", "--venv", "other", status=2).stderr


def test_the_wrong_python_or_way_is_refused(small, offline, python312, bare_python):
    said = offline(python312, "bundle/install.py", "--venv", "v", status=1).stderr
    assert "for Python 3.11, and this is 3.12" in said
    assert "--venv" in offline(bare_python, "bundle/install.py", "--here", status=2).stderr
    assert not Path("v").exists()


def test_a_failed_suite_fails_the_installer(small, offline, bare_python):
    result = offline(bare_python, "bundle/install.py", "--venv", "v", status=1)
    assert "failed: " in result.stdout
    assert not result.stderr.splitlines()[-1].startswith("Run your code")  # The suite's progress follows.


def test_a_bundle_is_the_same_each_time_and_replaces_only_its_own_files(small):
    def content(folder):
        return {
            path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
        }

    envbuild("bundle", "small", "-o", "again")
    assert content("again") == content("bundle")
    Path("bundle/dataset-metadata.json").write_text("{}")
    Path("profiles/small.toml").write_text('python = "3.11"\npackages = ["pip"]')
    envbuild("bundle", "small", "-o", "bundle")
    assert Path("bundle/dataset-metadata.json").exists() and not list(Path("bundle/wheels").glob("tool*"))
    envbuild("bundle", "small", "-o", "profiles", status=2)
    assert os.listdir("profiles") == ["small.toml"]


def test_bundling_needs_nothing_of_linux(small):
    code = (
        "import os, platform, sys, envbuild, filelock\n"
        "platform.system = lambda: 'Windows'; platform.machine = lambda: 'ARM64'\n"
        "del os.symlink, os.link, os.uname\n"
        "envbuild.make_bundle('small', 'made')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert Path("made/bundle.json").read_bytes() == Path("bundle/bundle.json").read_bytes()


WHEEL = st.builds(
    Wheel,
    st.from_regex(r"[a-z][a-z0-9-]{0,8}", fullmatch=True),
    st.sampled_from(["1", "2.13.0+cpu", "1!2.0rc1"]),
    st.just("a-1+b-py3-none-any.whl"),
    st.integers(0, 1 << 40),
    st.binary(min_size=32, max_size=32).map(bytes.hex),
)
SPEC = st.builds(
    InstallSpec,
    st.just("name"),
    st.just("3.12"),
    st.just("x86_64"),
    st.sampled_from([None, "12.8"]),
    st.lists(WHEEL, max_size=3).map(tuple),
    st.fixed_dictionaries({"checks": st.dictionaries(st.just("a.py"), st.text())}),
    st.just({"torch": "2.11.0+cu128"}),
)


@given(SPEC, WHEEL, st.integers(0), st.integers(1, 255))
def test_stored_specs_come_back_and_no_damaged_manifest_does(tmp_path_factory, spec, uv, place, flip):
    folder = tmp_path_factory.getbasetemp()
    (folder / "saved.toml").write_text(here_lock.dumps(spec), encoding="utf-8")
    assert here_lock.read(folder / "saved.toml") == spec
    names = ("install.py", "lock.toml", "envbuild-installer", "envbuild-smoke")
    manifest = Manifest(spec, uv, dict.fromkeys(names, uv.sha256))
    (folder / "bundle.json").write_bytes(data := bytearray(manifest.dumps()))
    assert Manifest.read(folder) == manifest
    data[place % len(data)] ^= flip
    (folder / "bundle.json").write_bytes(data)
    with pytest.raises(EnvbuildError, match=r"bundle\.json"):
        Manifest.read(folder)


def test_the_installer_imports_only_itself_and_the_standard_library(small):
    with zipfile.ZipFile("bundle/envbuild-installer") as library:
        modules = {name: library.read(name) for name in library.namelist() if name.startswith("envbuild/")}
    imported = {}
    for name, text in modules.items():
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                imported |= {alias.name: name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported[node.module] = name
                if node.module.startswith("envbuild"):
                    imported |= {f"{node.module}.{alias.name}": name for alias in node.names}
    assert imported.pop("uv") == "envbuild/base/uv.py"  # Only for a caller that brings no uv
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"envbuild"}
    code = (
        "import pkgutil, sys; sys.path.insert(0, 'bundle/envbuild-installer')\n"
        "for name in sys.argv[1:]: pkgutil.resolve_name(name)"
    )
    own = [name for name in imported if name.startswith("envbuild")]
    subprocess.run([sys.executable, "-I", "-S", "-c", code, *own], check=True)


def test_a_profiles_own_wheel_reaches_a_venv_a_bundle_and_an_export(small, tmp_path, make_platform):
    own = make_wheel(small / "profiles", "tool", "1.0+cpu")  # The index has another file by this name.
    Path("profiles/small.toml").write_text(f'python = "3.11"\npackages = ["./{own.name}"]')
    envbuild("lock", "small")
    env = {"ENVBUILD_CACHE_DIR": tmp_path / "empty"}
    envbuild("install", "small", "--venv", "venv", "--no-check", env=env)
    assert (
        subprocess.check_output(["venv/bin/python", "-c", "import tool; print(tool.VERSION)"]) == b"1.0+cpu\n"
    )
    envbuild("bundle", "small", "-o", "bundle")
    assert next(Path("bundle/wheels").glob("tool*")).read_bytes() == own.read_bytes()
    envbuild("export", "small", "-o", "out/pylock.toml")
    assert Path("out/wheels", own.name).read_bytes() == own.read_bytes()
    platform = make_platform()
    assert envbuild_json("install", "small", "--here", "--python", platform.python, "--no-check")["applied"]
    assert platform.says("import tool; print(tool.VERSION)") == "1.0+cpu"


def test_the_installer_runs_on_the_oldest_python(small, offline, tmp_path):
    Path("profiles/small.toml").write_text('python = "3.10"\npackages = ["tool"]')
    envbuild("bundle", "small", "-o", "old")
    envbuild("install", "small", "--venv", "with-3.10", "--no-check")
    offline("with-3.10/bin/python", "old/install.py", "--venv", "v", "--no-check")
    assert offline("v/bin/tool").stdout == "hello\n"
    assert "failed: " in offline("with-3.10/bin/python", "old/install.py", "--venv", "v", status=1).stdout
