"""`envbuild doctor` as users call it, on texts and on environments."""

import gzip
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from uv import find_uv_bin

from envbuild.net.packages.settings import index_settings
from support.cli import envbuild, envbuild_json

FULL = "torch.OutOfMemoryError: CUDA out of memory."


@pytest.fixture
def venv(tmp_path):
    """Makes an environment of packages that fail if they are imported."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"}))

    def install(requires="", **packages):
        for name, version in packages.items():
            (site / name).mkdir()
            (site / name / "__init__.py").write_text("raise SystemExit('imported')")
            (info := site / f"{name}-{version}.dist-info").mkdir()
            (info / "METADATA").write_text(
                f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"
            )
        return tmp_path / "venv/bin/python"

    install.site = site
    return install


def examine(python, folder, smi="echo No devices were found; exit 6", status=1, **env):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{smi}\n")
    (folder / "nvidia-smi").chmod(0o755)
    env = {"PATH": folder, "UV_OFFLINE": "1", "LD_LIBRARY_PATH": "", "CUDA_VISIBLE_DEVICES": "0"} | env
    return envbuild_json("doctor", "--python", python, status=status, env=env)


def test_a_file_and_standard_input(project):
    (project / "log").write_text(FULL, encoding="utf-8-sig")
    found = envbuild_json("doctor", "log", status=1)
    assert found == envbuild_json("doctor", "-", input=FULL, status=1)
    assert found["findings"][0].items() >= {"blames": ["user-code"], "evidence": [FULL]}.items()
    assert "error (certain): The job needs more GPU memory" in envbuild("doctor", "log", status=1).stdout
    assert "No known fault" in envbuild("doctor", "-", input="torch==2.10.0").stdout


def test_a_log_from_powershell(project):
    (project / "log").write_text(f"{FULL}\r\n" * 30_000, encoding="utf-16")
    assert "The job needs more GPU memory" in envbuild("doctor", "log", status=1).stdout


def test_a_fatal_traceback_fails_even_if_its_cause_is_only_suspected():
    log = """transformers==4.57.6
Traceback (most recent call last):
  File "train.py", line 3, in <module>
    main()
  File "/v/lib/python3.11/site-packages/transformers/trainer.py", line 9, in train
    return state[name]
KeyError: 'moon'
"""
    said = envbuild("doctor", "-", input=log, status=1).stdout
    assert ("warning (possible)" in said, "No known fault" in said) == (True, False)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b" \n", "empty"),
        (gzip.compress(FULL.encode()), "binary"),
        (FULL.encode("utf-16-le"), "binary"),
        (None, "No such"),
    ],
)
def test_bad_input(project, content, said):
    if content:
        (project / "log").write_bytes(content)
    assert said in envbuild("doctor", "log", status=2).stderr


def test_a_text_is_not_an_environment(project):
    assert "not a text" in envbuild("doctor", "-", "--smoke", status=2).stderr
    assert "not a program" in envbuild("doctor", "--python", "./none", status=2).stderr


def test_the_build_is_read_from_the_files_and_the_card_from_the_driver(venv, tmp_path):
    python = venv(torch="2.6.0", triton="3.2.0")
    (venv.site / "torch/version.py").write_text("__version__ = '2.6.0'\ncuda: str = '12.4'\n")
    found = examine(python, tmp_path, "echo NVIDIA GeForce RTX 5090, 570.86, 12.0")
    assert found["packages"]["torch"] == "2.6.0+cu124"
    assert found["findings"][0]["kind"] == "torch-gpu-code"
    assert found["findings"][0]["command"].startswith(f"uv pip install --python {python} 'torch==2.7.*'")
    assert "no-compiler" in [each["kind"] for each in found["findings"]]


def test_a_driver_that_fails(venv, tmp_path):
    smi = "echo Failed to initialize NVML: Driver/library version mismatch; exit 18"
    assert examine(venv(), tmp_path, smi)["findings"][0]["blames"] == ["driver"]


def test_a_declared_requirement(venv, tmp_path):
    venv(tokenizers="0.19.1")
    python = venv("Requires-Dist: tokenizers>=0.22\nRequires-Dist: x; extra == 'y'", transformers="5.27.1")
    errors = [each for each in examine(python, tmp_path)["findings"] if each["severity"] != "note"]
    assert [each["blames"] for each in errors] == [["tokenizers", "transformers"]]


def test_a_shadowed_library(venv, tmp_path):
    python = venv(torch="2.10.0")
    for folder in (venv.site / "nvidia/cublas/lib", tmp_path / "cuda"):
        folder.mkdir(parents=True)
        (folder / "libcublas.so.12").write_text(str(folder))
    found = examine(python, tmp_path, status=0, LD_LIBRARY_PATH=f"/opt/keep:{tmp_path}/cuda")
    fixes = [each["fix"] for each in found["findings"] if each["kind"] == "shadowed-library"]
    assert fixes == ["export LD_LIBRARY_PATH=/opt/keep"]


@pytest.mark.stack
def test_the_printed_fix_makes_the_suite_pass(cpu_python, scratch):
    """The faulty peft goes into a venv of links to the shared one, which stays as it is."""
    env = os.environ | index_settings().for_uv | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(["cp", "-al", cpu_python.parent.parent, scratch / "doctor"], check=True)
    python = scratch / "doctor/bin/python"
    uv = [find_uv_bin(), "pip", "install", "--python", python]
    subprocess.run([*uv, "--no-deps", "peft==0.17.1"], env=env, check=True)

    found = envbuild_json("doctor", "--python", python, status=1, env=env)["findings"][0]
    assert found["kind"] == "peft-hybrid-cache" and " peft==" in found["command"]

    env["PATH"] = f"{Path(uv[0]).parent}:{env['PATH']}"
    subprocess.run(found["command"], shell=True, env=env, check=True)
    after = envbuild_json("doctor", "--python", python, "--smoke", env=env)
    assert after["verdict"] != "failed"
    assert any(check["id"].startswith("job") and check["status"] == "passed" for check in after["checks"])
