"""The audit on real wheels with no rules involved, and its readers against NVIDIA's tool and pyelftools."""

import re
import subprocess
import sys
import tempfile
from importlib.metadata import files
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from uv import find_uv_bin

from envbuild.audit import audit
from envbuild.audit.elf import Elf
from envbuild.audit.fatbin import gpu_code
from envbuild.compat import Target, find_gpu

pytestmark = pytest.mark.stack


def audit_of(site, python, card):
    result = audit(Path("/"), Target(find_gpu(card)), site_packages=str(site), python=str(python))
    return result, {check.id: check for check in result.checks}


@pytest.fixture(scope="module")
def t4_site(t4_python):
    return next(t4_python.parents[1].glob("lib/python*/site-packages"))


@pytest.fixture(scope="module")
def cu128_site():
    """torch without NVIDIA's wheels, which the checks that it is used for do not read."""
    with tempfile.TemporaryDirectory() as folder:
        options = [
            "--python",
            sys.executable,
            "--python-platform=x86_64-manylinux_2_28",
            "--no-deps",
            "--no-cache",
        ]
        wheels = ["torch==2.10.0", "bitsandbytes==0.45.2"]
        subprocess.run(
            [find_uv_bin(), "pip", "install", "-q", *options, "--target", folder, *wheels], check=True
        )
        yield Path(folder)


def test_torch_2_4_1_fits_a_t4_but_not_an_rtx_5090(t4_site, t4_python):
    result, checks = audit_of(t4_site, t4_python, "T4")
    assert (result.findings, {check.status for check in checks.values()}, len(checks)) == ((), {"passed"}, 7)
    result, checks = audit_of(t4_site, t4_python, "RTX 5090")
    assert [name for name, check in checks.items() if check.status == "failed"] == ["audit.gpu-code"]
    assert result.findings[0].blames == ("torch", "gpu")


@pytest.mark.parametrize(("card", "status"), [("P100", "failed"), ("V100", "passed")])
def test_torch_2_10_on_older_cards(cu128_site, card, status):
    assert audit_of(cu128_site, sys.executable, card)[1]["audit.gpu-code"].status == status


def test_bitsandbytes_without_a_library_for_torchs_cuda(cu128_site):
    check = audit_of(cu128_site, sys.executable, "T4")[1]["audit.bitsandbytes"]
    assert check.status == "failed"
    assert "libbitsandbytes_cuda128.so" in check.reason


@pytest.mark.parametrize(
    "library",
    [
        "torch/lib/libtorch_cuda_linalg.so",
        "bitsandbytes/libbitsandbytes_cuda121.so",
        "bitsandbytes/libbitsandbytes_cuda130.so",
        "nvidia/cudnn/lib/libcudnn_engines_runtime_compiled.so.9",
        "nvidia/cublas/lib/libcublas.so.12",
    ],
)
def test_architectures_agree_with_cuobjdump(t4_site, library):
    tool = next(file.locate() for file in files("nvidia-cuda-cuobjdump") if file.name == "cuobjdump")
    if "cuda13" not in library:  # CUDA 13's tool refuses code for the cards that it dropped.
        tool = t4_site / "triton/backends/nvidia/bin/cuobjdump"
    listing = subprocess.check_output([tool, "--list-elf", "--list-ptx", t4_site / library], text=True)
    # It prints an `a` after some of cuBLAS's sm_50 to sm_61, though no such targets exist before sm_90.
    listing = re.sub(r"(sm_[56]\d)a", r"\1", listing)
    theirs = {
        f"{'sm' if kind == 'cubin' else 'compute'}_{sm}"
        for sm, kind in re.findall(r"sm_(\w+)\.(cubin|ptx)", listing)
    }
    assert theirs
    assert {str(code) for codes in gpu_code(Elf(t4_site / library)) for code in codes} == theirs


@pytest.mark.parametrize("library", ["torch/lib/libc10_cuda.so", "nvidia/cuda_runtime/lib/libcudart.so.12"])
def test_dynamic_tables_agree_with_pyelftools(t4_site, library):
    ours = Elf(t4_site / library)
    with ELFFile.load_from_path(t4_site / library) as theirs:
        section = theirs.get_section_by_name
        symbols = [
            (s.name, s["st_shndx"] == "SHN_UNDEF", s["st_info"]["bind"])
            for s in section(".dynsym").iter_symbols()
        ]
        assert ours.needed == [tag.needed for tag in section(".dynamic").iter_tags("DT_NEEDED")]
        assert ours.undefined == {name for name, absent, bind in symbols if absent and bind == "STB_GLOBAL"}
        assert ours.defined == {name for name, absent, bind in symbols if not absent and bind != "STB_LOCAL"}
        assert ours.versions_needed == {
            file.name: {version.name for version in versions}
            for file, versions in section(".gnu.version_r").iter_versions()
        }
