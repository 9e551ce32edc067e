import re
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from envbuild.base import locations
from envbuild.base.errors import UsageError
from envbuild.base.uv import run_uv
from envbuild.compat import Note
from envbuild.image import payload
from envbuild.image.context import render
from envbuild.image.plan import make_plan
from envbuild.model import lock_file
from envbuild.model import profile as profiles
from envbuild.model.wheel import Wheel
from support.cli import envbuild, envbuild_json
from support.wheels import make_wheel

SHIPPED = locations.shipped("images")
NAMES = sorted(path.stem for path in locations.shipped("profiles").glob("[!_]*.toml"))


def shipped(name):
    return lock_file.read(SHIPPED / name / "lock.toml")


def snapshot(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("name", NAMES)
def test_the_shipped_folders_have_this_release_s_payload_and_templates(name):
    """If not, run `nox -s payload`."""
    envbuild("lock", "--check", name, cwd=SHIPPED.parent)
    lock, text = shipped(name)
    assert lock.payload == payload.current_pin()
    for path, data in render(make_plan(profiles.load(name), lock, text)).items():
        assert (SHIPPED / name / path).read_bytes() == data


@pytest.mark.parametrize(
    ("name", "torch", "cuda"),
    [
        ("t4-cu121", r"2\.4\.1", "12.1"),
        ("t4x2-cu128", r"2\.10\.\d", "12.8"),
        ("a100-cu128", r"2\.10\.\d", "12.8"),
        ("h100-cu130", r"2\.1[1-9]\.\d", "13.0"),
        ("cpu", r".*\+cpu", None),
        ("intel-cpu", r".*\+cpu", None),
    ],
)
def test_shipped_locks(project, name, torch, cuda):
    lock, text = shipped(name)
    assert re.fullmatch(torch, lock.packages["torch"])
    assert lock.cuda == cuda
    assert any(package.startswith("nvidia-") for package in lock.packages) == bool(cuda)
    assert "://" not in text
    assert len(make_plan(profiles.load(name), lock, text).wheel_layers) + 4 < 40


def test_profiles_share_their_large_layers(project):
    plans = [make_plan(profiles.load(name), *shipped(name)) for name in ("a100-cu128", "t4x2-cu128")]
    assert plans[0].lock.base == plans[1].lock.base
    assert plans[0].wheel_layers == plans[1].wheel_layers
    assert shipped("cpu")[0].base == shipped("intel-cpu")[0].base == shipped("t4-cu121")[0].base


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(st.text(st.characters(exclude_categories=["Cs"])))
def test_any_note_survives_the_file(tmp_path, text):
    lock = shipped("cpu")[0]
    lock = replace(lock, notes=(Note("a", "b", "limit", text),), base=lock.base[:2], wheels=lock.wheels[:2])
    (tmp_path / "lock.toml").write_bytes(lock_file.dumps(lock).encode())
    assert lock_file.read(tmp_path / "lock.toml")[0] == lock


def test_a_lock_saved_on_windows_is_the_same_lock(tmp_path):
    lock, text = shipped("cpu")
    (tmp_path / "lock.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert lock_file.read(tmp_path / "lock.toml") == (lock, text)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format = 2", "format = 3", "not a lock of format 1 or 2"),
        ('file = "torch', 'file = "../torch', "not a valid file"),
        ('path = "pool/main/b/bash', 'path = "pool/../b/bash', "not a valid path"),
        ('name = "bash"', 'name = "bash $(id)"', "not a valid name"),
        ('sha256 = "', 'sha256 = "../', "not a valid sha256"),
        ("[debian]", "<<<<<<< HEAD\n[debian]", "not valid TOML"),
        (", size = ", ", bytes = ", "needs exactly"),
    ],
)
def test_a_damaged_lock_is_refused_with_its_line(tmp_path, old, new, cause):
    text = shipped("cpu")[1]
    (tmp_path / "lock.toml").write_text(text.replace(old, new, 1))
    with pytest.raises(
        UsageError, match=rf"lock.toml:{text[: text.index(old)].count(chr(10)) + 1}: .*{cause}"
    ):
        lock_file.read(tmp_path / "lock.toml")


def test_pins_move_only_when_they_must(tiny, project):
    make_wheel(tiny, "tiny-other", "1.0")
    profile = project / "profiles/tiny.toml"
    edit(profile, '"tiny-tool"', '"tiny-tool", "tiny-other"')
    envbuild("lock", "tiny")
    for name in ("tiny-tool", "tiny-other", "tiny-third"):
        make_wheel(tiny, name, "2.0")

    before = snapshot(project / "images")
    envbuild("lock", "tiny")
    assert snapshot(project / "images") == before

    edit(profile, '"tiny-other"', '"tiny-other", "tiny-third"')
    for words in (["lock", "--check"], ["build", "--locked"], ["make", "--locked"]):
        assert "packages changed" in envbuild(*words, "tiny", status=1).stderr
    assert snapshot(project / "images") == before

    assert envbuild_json("lock", "tiny")["moved"] == ["tiny-third (none) -> 2.0"]
    assert envbuild_json("lock", "tiny", "-P", "Tiny_Tool")["moved"] == ["tiny-tool 1.0 -> 2.0"]
    assert "Did you mean 'tiny-tool'" in envbuild("lock", "tiny", "-P", "tiny-tol", status=2).stderr
    assert "tiny-other 1.0 -> 2.0" in envbuild_json("lock", "tiny", "--upgrade")["moved"]

    edit(project / "images/tiny/Dockerfile", "USER 1000", "USER 0")
    assert "Dockerfile" in envbuild("lock", "--check", "tiny", status=1).stderr


def test_apt_packages_come_and_go_without_moving_the_rest(tiny, project):
    profile, path = project / "profiles/tiny.toml", project / "images/tiny/lock.toml"
    envbuild("lock", "tiny")
    plain = lock_file.read(path)[0]
    edit(profile, "packages", 'apt = ["jq"]\npackages')
    envbuild("lock", "tiny")
    with_jq = lock_file.read(path)[0]
    assert {"jq", "libjq1"} <= {deb.name for deb in with_jq.extras}
    assert with_jq.wheels == plain.wheels

    edit(profile, '"jq"', '"no-such-package"')
    assert "no-such-package" in envbuild("lock", "tiny", status=1).stderr
    assert lock_file.read(path)[0] == with_jq

    edit(profile, '"no-such-package"', "")
    envbuild("lock", "tiny")
    assert lock_file.read(path)[0] == replace(with_jq, extras=(), inputs=plain.inputs)


def test_unsigned_package_lists_are_refused(tiny, server):
    for archive, suite in (("debian", ""), ("debian", "-updates"), ("debian-security", "-security")):
        release = server.folder / f"{archive}/dists/bookworm{suite}/Release"
        release.parent.mkdir(parents=True)
        release.write_text(f"Codename: bookworm{suite}\nComponents: main\n")
    result = envbuild(
        "lock", "tiny", "--upgrade", env={"ENVBUILD_DEBIAN_MIRROR": f"{server.url}/debian"}, status=1
    )
    assert "not signed" in result.stderr


def test_a_private_index_leaves_no_trace(tiny, project, server):
    server.login = "me:hunter2"
    make_wheel(server.folder, "tiny-private")
    edit(project / "profiles/tiny.toml", "tiny-tool", "tiny-private")
    result = envbuild(
        "lock", "tiny", "--json", env={"UV_INDEX": f"{server.url}/simple".replace("//", "//me:hunter2@")}
    )
    assert '"tiny-private": "1.0"' in result.stdout
    written = b"".join(data for data, _ in snapshot(project / "images").values())
    assert b"hunter2" not in written + result.stdout.encode() + result.stderr.encode()
    assert server.url.encode() not in written


def test_pip_and_uv_accept_the_requirements(tiny, project, tmp_path):
    envbuild("lock", "tiny")
    wanted = ["install", "--require-hashes", "--find-links", str(tiny), "-r", "images/tiny/requirements.txt"]
    assert run_uv(["pip", *wanted, "--python", sys.executable, "--target", tmp_path / "uv"]).returncode == 0
    subprocess.run([sys.executable, tmp_path / "uv/pip", *wanted, "--target", tmp_path / "pip"], check=True)
    assert (tmp_path / "pip/tiny_tool").is_dir()


def test_a_home_that_cannot_be_written_and_colabs_variables(tiny, project, monkeypatch):
    (project / "file").touch()
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)
    env = {"XDG_CACHE_HOME": project / "file/cache", "UV_BUILD_CONSTRAINT": project / "missing.txt"}
    assert "tiny-tool" in envbuild_json("lock", "tiny", env=env)["packages"]


def test_debian_packages_are_locked_on_a_host_with_no_apt(tiny, project, tmp_path):
    (tmp_path / "bin").mkdir()
    edit(project / "profiles/tiny.toml", "packages", 'apt = ["jq"]\npackages')
    envbuild("lock", "tiny", env={"PATH": tmp_path / "bin"})
    extras = lock_file.read(project / "images/tiny/lock.toml").lock.extras
    assert {"jq", "libjq1"} <= {deb.name for deb in extras}


def test_a_dropped_debian_file_is_pinned_anew_unless_locked(tiny, project):
    envbuild("lock", "tiny")
    path = project / "images/tiny/lock.toml"
    lock = lock_file.read(path)[0]
    gone = replace(lock.base[0], version="0.1", path="pool/main/a/gone/gone_0.1_all.deb", sha256="0" * 64)
    path.write_text(lock_file.dumps(replace(lock, base=(gone, *lock.base[1:]))))
    make_wheel(tiny, "tiny-tool", "2.0")

    assert "gone_0.1_all.deb" in envbuild("build", "tiny", "--locked", status=1).stderr
    result = envbuild_json("build", "tiny")
    assert any(line.startswith(f"{gone.name} 0.1 -> ") for line in result["moved"])
    assert result["packages"] == lock.packages


def test_among_many_wheels_a_small_one_still_has_a_small_layer():
    profile = profiles.load("cpu")
    lock, text = shipped("cpu")
    sizes = [30_000_000] * 40 + [2_000_000] * 40 + [100_000] * 240
    wheels = tuple(Wheel(f"p{n}", "1", f"p{n}.whl", size, f"{n:064x}") for n, size in enumerate(sizes))
    layers = make_plan(profile, replace(lock, wheels=wheels), text).wheel_layers
    assert len(layers) + 4 < 40
    assert sorted(wheel.name for layer in layers for wheel in layer) == sorted(wheel.name for wheel in wheels)
    with_small = [layer for layer in layers if any(wheel.size == 100_000 for wheel in layer)]
    assert max(sum(wheel.size for wheel in layer) for layer in with_small) < 5_000_000
