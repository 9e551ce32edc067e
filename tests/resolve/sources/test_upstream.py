"""CUDA extensions by upstream's prebuilt wheels, from a stand-in for GitHub."""

import socket
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from envbuild.base.errors import UnsatisfiableError
from envbuild.compat import find_gpu
from envbuild.compat.tables import table
from envbuild.model.profile import Hardware, Profile
from envbuild.model.profile.recipes import read_prebuilt
from envbuild.model.wheel import Wheel
from envbuild.resolve.sources.needs import recipe_for
from envbuild.resolve.sources.upstream import Upstream
from support.cli import envbuild, envbuild_json
from support.sources import forget, locked, wheel_of, write_profile
from support.wheels import make_wheel

A100 = '[hardware]\ngpu = "A100"'


def upstream(*packages, name="flash-attn", python="3.11", gpu="A100", cuda=None):
    hardware = Hardware(find_gpu(gpu) if gpu else None, cuda=cuda)
    profile = Profile("p", Path("p.toml"), python=python, packages=packages, hardware=hardware)
    return Upstream(name, recipe_for(profile, name), profile)


def torch(version):
    return Wheel("torch", version, "", 0, "")


def publish(server, version, label):
    folder = server.folder / f"Dao-AILab/flash-attention/releases/download/v{version}"
    wheel = make_wheel(folder, "flash-attn", version, {"flash_attn.py": f"# {label} {server.url}"}, ["torch"])
    return wheel.rename(folder / f"flash_attn-{version}+{label}-cp311-cp311-linux_x86_64.whl")


def test_the_known_wheels_are_valid_as_a_profiles_would_be():
    rows = [row for package in table("builds")["package"].values() for row in package.get("prebuilt", ())]
    assert rows and all(map(read_prebuilt, rows))


@pytest.mark.parametrize(
    ("version", "torch_version", "label"),
    [
        ("2.5.8", "2.1.2", "cu122torch2.1cxx11abiFALSE"),
        ("2.5.8", "2.0.1", "cu118torch2.0cxx11abiFALSE"),
        ("2.6.3", "2.3.1+cu118", "cu118torch2.3cxx11abiFALSE"),
        ("2.7.4.post1", "2.6.0", "cu12torch2.6cxx11abiFALSE"),
        ("2.8.3", "2.6.0+cu126", "cu12torch2.6cxx11abiTRUE"),
        ("2.8.3", "2.8.0", "cu12torch2.8cxx11abiTRUE"),
    ],
)
def test_the_wheel_is_for_this_torch_cuda_abi_and_python(version, torch_version, label):
    asset = upstream().asset(version, torch(torch_version))
    assert asset == f"v{version}/flash_attn-{version}+{label}-cp311-cp311-linux_x86_64.whl"


def test_a_release_steers_torch_and_a_pinned_torch_steers_the_release():
    (line,) = upstream().constraints("2.8.3")
    offered = ["2.3.1", "2.4.1", "2.6.0", "2.8.0", "2.9.0"]
    assert list(SpecifierSet(line.removeprefix("torch")).filter(offered)) == ["2.4.1", "2.8.0"]
    assert upstream("torch==2.6.0").constraints("2.8.3") == ["flash-attn<=2.7.4.post1"]
    assert upstream().constraints("99.0")[0].startswith("flash-attn<=2.8.3")


@pytest.mark.parametrize(
    ("published", "advice"),
    [
        (upstream("torch==2.6.0", "flash-attn==2.8.3"), 'Pin "flash-attn==2.7.4.post1". Or pin "torch>=2.4'),
        (upstream("torch==2.13.0"), 'Pin "torch>=2.4,<2.9'),
        (upstream(python="3.14"), 'Set python = "3.13"'),
        (upstream(cuda="13.0"), "Leave out cuda"),
        (upstream(gpu=None), "Name a card"),
    ],
)
def test_a_refusal_gives_the_pins_that_have_a_wheel(published, advice):
    with pytest.raises(UnsatisfiableError) as caught:
        published.constraints("2.8.3")
    assert advice in caught.value.fix


def test_torch_and_flash_attn_lock_whole(tiny, project, server, shared_cache, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ENVBUILD_GITHUB", f"http://127.0.0.1:{unused.getsockname()[1]}")
        (project / "requirements.txt").write_text("torch\nflash-attn\n")
        (project / "profiles/tiny.toml").unlink()
        envbuild("init", "tiny", "--gpu", "A100", "--python", "3.11", "--from", "requirements.txt")
        assert "set ENVBUILD_GITHUB" in envbuild("lock", "tiny", status=1).stderr

    monkeypatch.setenv("ENVBUILD_GITHUB", server.url)
    newest = recipe_for(upstream().profile, "flash-attn").prebuilt[-2].versions[-1]
    published = publish(server, newest, "cu12torch2.8cxx11abiTRUE")
    packages = envbuild_json("lock", "tiny")["packages"]
    assert (packages["flash-attn"], packages["torch"], "einops" in packages) == (newest, "2.8.0", True)
    assert locked(project).origins[0].asset == f"v{newest}/{published.name}"
    assert not list(project.glob("images/**/*.whl"))

    forget(shared_cache, project, "flash-attn")
    envbuild("lock", "tiny")
    cached = shared_cache / "files" / wheel_of(project, "flash-attn").sha256
    assert cached.read_bytes() == published.read_bytes()


def test_a_wheel_for_another_torch_is_refused(tiny, project, server):
    published = publish(server, "2.8.3", "cu12torch2.8cxx11abiTRUE")
    write_profile(project, "torch==2.7.1", str(published), more=A100)
    assert "is for another torch" in envbuild("lock", "tiny", status=1).stderr
    line = f"flash-attn @ {server.url}/{published.relative_to(server.folder)}"
    write_profile(project, "torch", line, more=A100)
    assert envbuild_json("lock", "tiny")["packages"]["torch"] == "2.8.0"
