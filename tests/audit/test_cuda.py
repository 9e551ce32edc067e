"""GPU code, drivers and the choice of bitsandbytes' library."""

import pytest


@pytest.fixture
def torch(root, container):
    def install(cuda, *containers, needs=()):
        fatbin = b"".join(container(*codes.split()) for codes in containers)
        kernels = root.library("torch/lib/libtorch_cuda.so", fatbin=fatbin, needs=needs)
        root.library(
            "torch/_C.cpython-311-x86_64-linux-gnu.so", needs=[kernels], flags=["-rpath=$ORIGIN/lib"]
        )
        root.wheel("torch", "2.99.0", {"torch/version.py": f"cuda: Optional[str] = {cuda!r}\n"})

    return install


@pytest.mark.parametrize(
    ("containers", "card", "driver", "severities"),
    [
        (["sm_75 sm_86"], "L4", None, []),
        (["sm_75 sm_86"], "A100", None, ["error"]),
        (["sm_90a compute_90a"], "B200", None, ["error"]),
        (["sm_100f"], "B300", None, []),
        (["sm_80 compute_80"], "H100", None, ["warning"]),
        (["sm_80 compute_80"], "H100", "570", ["warning"]),
        (["sm_80 compute_80"], "H100", "535", ["error"]),
        (["sm_80 compute_80"], "T4", None, ["error"]),
        (["sm_90", "sm_90", "sm_90 sm_120a"], "RTX 5090", None, ["error"]),
        (["sm_75 sm_90", "sm_75 sm_90", "sm_90a"], "T4", None, []),
    ],
)
def test_code_for_the_card(root, torch, containers, card, driver, severities):
    torch("12.8", *containers)
    result = root.audit(card, driver)
    assert [finding.severity for finding in result.findings] == severities
    assert result.ok == ("error" not in severities)


def test_drivers(root, torch):
    torch("13.0", "sm_70 sm_75")
    assert root.failed("T4", "580.65") == set()
    assert root.failed("T4", "570") == root.failed("V100", "590") == {"audit.driver"}
    assert root.audit("T4", "570").findings[0].blames[0] == "driver"


def test_a_cpu_build_fits_only_a_cpu(root, torch):
    torch(None)
    assert (root.failed(), root.failed("T4")) == (set(), {"audit.gpu-code"})


def test_only_some_of_nvidias_libraries_matter(root, torch, container):
    sparse = root.library("nvidia_x/libcusparseLt.so.0", fatbin=container("sm_90"))
    blas = root.library("nvidia_x/libcublas.so.12", fatbin=container("sm_75") + container("sm_80") * 2)
    root.wheel("nvidia_x")
    torch("12.1", "sm_70 sm_75", needs=[sparse, blas])
    assert root.audit("T4").findings == ()
    assert [finding.blames for finding in root.audit("V100").findings] == [("nvidia-x", "gpu")]


def test_another_wheel_needs_one_library_for_the_card(root, torch, container):
    torch("12.8", "sm_75 sm_80 sm_90")
    root.library("attention/ampere.abi3.so", fatbin=container("sm_80"))
    root.library("attention/hopper.abi3.so", fatbin=container("sm_90a"))
    root.wheel("attention")
    assert root.audit("A100").ok
    assert [finding.blames[0] for finding in root.audit("T4").findings] == ["attention"]


def test_another_wheel_is_judged_by_its_best_library(root, torch, container):
    torch("12.8", "sm_90")
    root.library("attention/a.abi3.so", fatbin=container("sm_75"))
    root.library("attention/b.abi3.so", fatbin=container("compute_80"))
    root.wheel("attention")
    assert [finding.severity for finding in root.audit("H100").findings] == ["warning"]


@pytest.mark.parametrize(
    ("version", "cuda", "card", "loads"),
    [
        ("0.49.2", "12.4", "T4", "cuda124.so"),
        ("0.49.2", "12.6", "T4", None),
        ("0.50.0", "12.6", "T4", "cuda124.so"),
        ("0.60.0", "12.1", "T4", "cuda124.so"),
        ("0.50.0", "13.0", "T4", None),
        ("0.44.1", "12.4", "V100", "cuda124_nocublaslt.so"),
        ("0.44.1", "12.8", "V100", None),
    ],
)
def test_the_library_that_bitsandbytes_loads(root, torch, container, version, cuda, card, loads):
    torch(cuda, "sm_70 sm_75")
    for name in ("118", "124", "124_nocublaslt", "128"):
        root.library(f"bitsandbytes/libbitsandbytes_cuda{name}.so", fatbin=container("sm_70"))
    root.wheel("bitsandbytes", version)
    result = root.audit(card)
    check = next(check for check in result.checks if check.id == "audit.bitsandbytes")
    assert (result.ok, check.status) == ((True, "passed") if loads else (False, "failed"))
    assert (loads or f"no library for torch's CUDA {cuda}") in check.reason
