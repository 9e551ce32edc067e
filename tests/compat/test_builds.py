"""Cards by name, and the builds that fit a card and a driver."""

import pytest

from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.compat import check_hardware, driver_floor, find_gpu
from envbuild.compat.builds import read_version_file
from envbuild.compat.gpus import known_gpus


@pytest.mark.parametrize(
    ("text", "name", "sm"),
    [
        ("t4", "T4", 75),
        ("Tesla T4", "T4", 75),
        ("NvidiaTeslaT4", "T4", 75),
        ("Tesla P100-PCIE-16GB", "P100", 60),
        ("Tesla V100-SXM2-32GB", "V100", 70),
        ("GRID V100-16Q", "V100", 70),
        ("NVIDIA A100 80GB PCIe", "A100", 80),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "A100", 80),
        ("NVIDIA A10G", "A10G", 86),
        ("NVIDIA H100 80GB HBM3", "H100", 90),
        ("NVIDIA H100 NVL", "H100", 90),
        ("NVIDIA GH200 480GB", "GH200", 90),
        ("NVIDIA GB10", "GB10", 121),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "RTX 4070", 89),
        ("NVIDIA GeForce RTX 3060 Laptop GPU", "RTX 3060", 86),
        ("GeForce GTX 1650 with Max-Q Design", "GTX 1650", 75),
        ("rtx5090", "RTX 5090", 120),
        ("4090", "RTX 4090", 89),
        ("a6000", "RTX A6000", 86),
        ("Quadro P4000", "P4000", 61),
        ("Quadro RTX 6000", "Quadro RTX 6000", 75),
        ("NVIDIA RTX 6000 Ada Generation", "RTX 6000 Ada", 89),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX PRO 6000", 120),
        ("8.6", "sm_86", 86),
        ("SM_130", "sm_130", 130),
    ],
)
def test_names(text, name, sm):
    gpu = find_gpu(text)
    assert (gpu.name, gpu.sm) == (name, sm)


def test_no_card_hides_another():
    assert [find_gpu(gpu.name) for gpu in known_gpus()] == list(known_gpus())


@pytest.mark.parametrize(
    ("text", "hint"), [("Tesla H1000", "'H100'"), ("", "Choose from"), ("RTX 6000", "6000")]
)
def test_unknown_or_ambiguous_card(text, hint):
    with pytest.raises(UsageError, match="Unknown GPU") as error:
        find_gpu(text)
    assert hint in error.value.fix


@pytest.mark.parametrize(
    ("card", "sm", "suffix", "sass", "ptx"),
    [
        ("L4", 86, "", True, True),
        ("A100", 86, "", False, False),
        ("H100", 80, "", False, True),
        ("H100", 90, "a", True, True),
        ("B200", 90, "a", False, False),
        ("B300", 100, "f", True, True),
        ("RTX 5090", 100, "f", False, False),
        ("L4", 87, "", False, True),
    ],
)
def test_code_rules(card, sm, suffix, sass, ptx):
    gpu = find_gpu(card)
    assert (gpu.runs_sass(sm, suffix), gpu.runs_ptx(sm, suffix)) == (sass, ptx)


@pytest.mark.parametrize(
    ("card", "cuda", "driver", "cause", "fix"),
    [
        ("T4", "12.5", None, "No torch build for CUDA 12.5 exists", 'cuda = "12.4"'),
        ("RTX 5090", "12.1", None, "has code for the RTX 5090", 'cuda = "12.8"'),
        ("P100", "12.8", None, "has code for the P100", 'cuda = "12.6"'),
        ("P100", "13.9", None, "has code for the P100", 'cuda = "12.6"'),
        ("A100", "13.0", "535", "needs driver 580", 'cuda = "12.8"'),
        ("T4", "12.1", "525.50", "needs driver 525.60.13", 'cuda = "11.7"'),
        ("RTX 5090", None, "550", "older than the RTX 5090", "570"),
        ("V100", None, "590", "no longer supports", "580"),
        ("T4", None, "418", "too old", "450"),
        ("sm_30", None, None, "has code for the sm_30", "CPU profile"),
    ],
)
def test_refusals(card, cuda, driver, cause, fix):
    with pytest.raises(EnvbuildError, match=cause) as error:
        check_hardware(find_gpu(card), cuda, driver)
    assert error.value.exit_status == 1
    assert fix in error.value.fix


@pytest.mark.parametrize(
    ("card", "cuda", "driver"),
    [("T4", "12.1", "525"), ("V100", "12.8", "580.82.07"), ("H100", "13.9", None), ("sm_130", None, None)],
)
def test_accepted(card, cuda, driver):
    assert check_hardware(find_gpu(card), cuda, driver) is None


@pytest.mark.parametrize(
    ("card", "cuda", "driver"), [("T4", "cu121", None), ("T4", None, "12.4"), (None, "12.1", None)]
)
def test_malformed(card, cuda, driver):
    with pytest.raises(UsageError):
        check_hardware(card and find_gpu(card), cuda, driver)


def test_driver_floor():
    assert [driver_floor(cuda) for cuda in ("11.8", "12.8", "13.2")] == ["450.80.02", "525.60.13", "580"]
    assert driver_floor("12.8", find_gpu("B200")) == "570"


@pytest.mark.parametrize(
    ("text", "label", "cuda"),
    [
        ("__version__ = '2.8.0+cu128'\ncuda: Optional[str] = '12.8'\n", "cu128", "12.8"),
        ("__version__ = '2.6.0'\ncuda = '12.4'\n", "cu124", "12.4"),
        ("__version__ = '2.6.0'\ncuda = None\n", "cpu", None),
        ("__version__ = '2.9.1+rocm6.4'\ncuda: Optional[str] = None\n", "rocm6.4", None),
        ("", None, None),
    ],
)
def test_the_build_that_a_version_file_states(text, label, cuda):
    assert read_version_file(text) == (label, cuda)
