"""Each kind of fault, the order of findings, and the fixes. The reports are made up and model-labelled."""

# ruff: noqa: E501

import runpy
from pathlib import Path

import pytest

from envbuild.api.doctor import diagnose_text
from envbuild.compat import Target, load_rules
from envbuild.doctor.model import NOT_PACKAGES
from envbuild.doctor.names import all_signs
from envbuild.doctor.reports import explain

WORKING = "torch==2.10.0\ntriton==3.6.0\nbitsandbytes==0.51.0\ntransformers==5.27.1\npeft==0.22.0\n"
CONFLICTING = "torch==2.13.0+cpu\ntransformers==4.57.6\npeft==0.22.0\n"
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"
NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device"


def raised(error, *packages, statement="work()"):
    paths = ["/home/me/train.py", *(f"/v/lib/python3.11/site-packages/{name}/core.py" for name in packages)]
    frames = "".join(f'  File "{path}", line 7, in run\n    {statement}\n' for path in paths)
    return f"Traceback (most recent call last):\n{frames}{error}\n"


def first(text):
    return diagnose_text(text).findings[0]


KINDS = [
    ("missing-name", "beta alpha", raised("ImportError: cannot import name 'x' from 'beta.util'", "alpha")),
    ("missing-name", "beta alpha", raised("ModuleNotFoundError: No module named 'beta.old'", "alpha")),
    ("missing-name", "numpy alpha", raised("AttributeError: module 'numpy' has no attribute 'int'", "alpha")),
    ("missing-name", "transformers trl", raised("AttributeError: 'DynamicCache' object has no attribute 'x'", "trl")),
    ("missing-name", "accelerate trl", raised("TypeError: Accelerator.end() got an unexpected keyword argument 'x'", "trl")),
    ("missing-name", "trl user-code", raised("TypeError: SFTConfig.__init__() got an unexpected keyword argument 'x'")),
    ("missing-name", "alpha system", raised("ImportError: cannot import name 'Self' from 'typing'", "alpha")),
    ("not-installed", "pyyaml", raised("ModuleNotFoundError: No module named 'yaml'", "alpha")),
    ("other-interpreter", "peft user-code", "peft==0.22.0\nModuleNotFoundError: No module named 'peft'"),
    ("damaged-install", "peft user-code", raised("ImportError: cannot import name 'x' from 'peft.utils'", "peft")),
    ("shadowed-module", "user-code peft", "ImportError: cannot import name 'x' from 'peft' (/home/me/peft.py)"),
    ("extension-build", "alpha torch", "ImportError: /site-packages/alpha/_C.so: undefined symbol: _ZN2at4_ops3fooEv"),
    ("extension-build", "torchaudio torch", raised("OSError: libtorch_cuda.so: cannot open shared object file", "torchaudio", "torch")),
    ("extension-build", "torchvision torch", "RuntimeError: operator torchvision::roi_align does not exist"),
    ("shadowed-library", "system nvidia-cublas-cu12 torch", "ImportError: libx.so: undefined symbol: cublasLtFoo"),
    ("mixed-nvidia", "nvidia-cudnn-cu11 nvidia-cudnn-cu12", "nvidia-cudnn-cu11==8.5.0\nnvidia-cudnn-cu12==9.1.0\nOSError: a.so: undefined symbol: cudnnFoo"),
    ("missing-library", "system", "ImportError: libGL.so.1: cannot open shared object file"),
    ("no-driver", "driver system", "OSError: libcuda.so.1: cannot open shared object file"),
    ("c-library", "system alpha", "OSError: libc.so.6: version `GLIBC_2.34' not found (required by /site-packages/alpha/a.so)"),
    ("no-gpu-code", "torch gpu", f"GPU 0: GTX 1080\ntorch==2.9.1+cu128\n{NO_KERNEL}"),
    ("no-gpu-code", "torch gpu", f"GPU 0: RTX 5080\ntorch==2.5.1+cu124\n{ILLEGAL}"),
    ("no-gpu-code", "xformers gpu", "GPU 0: RTX 5080\ntorch==2.9.1+cu128\n" + raised(NO_KERNEL, "xformers", "torch")),
    ("old-driver", "driver torch", "RuntimeError: CUDA driver version is insufficient for CUDA runtime version"),
    ("cpu-build", "torch", "GPU 0: L4\ntorch==2.8.0+cpu\nRuntimeError: No CUDA GPUs are available"),
    ("no-gpu", "user-code gpu", "OS: macOS 15\nAssertionError: Torch not compiled with CUDA enabled"),
    ("bitsandbytes-cuda", "bitsandbytes", "RuntimeError: Configured CUDA binary not found at /a/libbitsandbytes_cuda129.so"),
    ("failing-card", "hardware driver", WORKING + raised(ILLEGAL, statement="x = x.cpu()")),
    ("kernel-crash", "bitsandbytes user-code", raised(ILLEGAL, "bitsandbytes")),
    ("trainer-data-parallel", "transformers bitsandbytes user-code", "2x T4\ntransformers==4.57.6\nbitsandbytes==0.48.2\nRuntimeError: CUBLAS_STATUS_NOT_INITIALIZED"),
    ("library-handle", "user-code", "GPU 0: T4\ntransformers==4.57.6\nbitsandbytes==0.48.2\nRuntimeError: CUBLAS_STATUS_NOT_INITIALIZED"),
    ("requirement", "tokenizers transformers", raised("ImportError: tokenizers>=0.21,<0.22 is required for this", "transformers")),
    ("unresolvable", "torch triton user-code", "ERROR: Cannot install torch==2.4.1 and triton==3.1.0 because these have conflicting dependencies."),
    ("no-such-index", "torch user-code", "pip install torch --index-url https://download.pytorch.org/whl/cu122"),
    ("peft-hybrid-cache", "peft transformers", "peft==0.16.0\nImportError: cannot import name 'HybridCache' from 'transformers'"),
    ("old-driver", "driver torch", "GPU 0: L4\nDriver Version: 535.1\ntorch==2.11.0\nRuntimeError: No CUDA GPUs are available"),
    ("syntax", "alpha system", raised("SyntaxError: invalid syntax", "alpha")),
    ("script", "user-code", "ValueError: You must give one of `a` and `b`."),
    ("unknown", "", "1: W tensorflow/a.cc:6] Could not load dynamic library 'libx.so.7'\nRuntimeError: odd"),
    ("script", "user-code", WORKING + raised("KeyError: 'text'")),
    ("unknown", "", raised("RuntimeError: the moon is full", "alpha")),
    ("unknown", "", raised("torch.distributed.elastic.ChildFailedError:", "torch")),
    ("host-memory", "user-code system", "failed (exitcode: -9)\n" + raised("ChildFailedError:", "torch")),
    ("missing-name", "torch alpha", raised('  File "/site-packages/torch/__init__.py", line 9, in __getattr__\nAttributeError: module torch has no attribute int3', "alpha")),
    ("missing-name", "transformers", "TypeError: step() got an unexpected keyword argument 'cache_position'"),
    ("missing-name", "user-code", "import peft\n" + raised("TypeError: mine() takes 1 positional argument but 2 were given")),
    ("wrong-value", "user-code", raised("AttributeError: 'DataParallel' object has no attribute 'save'")),
    ("model-code", "transformers", raised('  File "/c/transformers_modules/m/modeling_m.py", line 3, in f\n    k, v = past_key_value\nValueError: too many values to unpack', "transformers")),
    ("changed-package", "peft", "After upgrading peft I see\nRuntimeError: shape [2] is invalid for input of size 3"),
    ("import-failure", "beta alpha", raised("RuntimeError: odd", "alpha", "beta").replace("in run", "in <module>")),
    ("requirement", "timm alpha", raised("ValueError: The timm backbone is required here.", "alpha")),
    ("requirement", "numpy alpha", raised("ImportError: This needs NumPy 2.1 or older.", "alpha")),
    ("requirement", "soundfile", "ImportError: To support reading audio, please install 'soundfile'."),
    ("no-wheel", "flash-attn system", "ERROR: flash_attn-2.7.0-cp310-cp310-linux_x86_64.whl is not a supported wheel on this platform."),
    ("no-gpu-code", "torch gpu", "GPU 0: RTX 5080\ntorch==2.5.1+cu124\nncclUnhandledCudaError: failed"),
    ("missing-name", "user-code", "TypeError: Trainer.__init__() got multiple values for argument 'args'"),
    ("extension-build", "auto-gptq torch", "WARNING auto_gptq: CUDA extension not installed."),
    ("damaged-install", "torch system", "export LD_LIBRARY_PATH=/o/libtorch/lib\nOSError: /site-packages/alpha/a.so: undefined symbol: _ZN5torch1fEv"),
    ("missing-name", "beta alpha", raised("ModuleNotFoundError: No module named 'beta.old'", "alpha", statement="from beta.old import OutOfMemoryError")),
    ("changed-package", "trl", "I upgraded from 0.1.0 to 0.2.0 SFTTrainer and got RuntimeError: size mismatch for x"),
    ("script", "user-code", raised("datasets.OddError: Please pass at least one row.", "datasets")),
    ("cpu-build", "torch", "AttributeError: module 'torch._C' has no attribute '_cuda_init'"),
    ("extension-build", "alpha torch", raised("TypeError: run(): incompatible function arguments.", "alpha")),
    ("no-gpu-code", "xformers gpu", "RTX 5090, torch 2.7 with cuda 12.8\nCUDA error (/a/xformers/flash.h:1): no kernel image is available"),
    ("no-gpu-code", "triton gpu", "PTXASError: ptxas fatal : Value 'sm_130a' is not defined for option 'gpu-name'"),
    ("kernel-launch", "bitsandbytes gpu", "Error invalid argument at line 3 in file /src/csrc/ops.cu"),
    ("floating-point-trap", "nvidia-cublas-cu12 torch", "Floating point exception (core dumped)"),
    ("no-gpu", "driver gpu system", "RuntimeError: Found no NVIDIA driver on your system."),
    ("cpu-build", "torch", "torch.cuda.is_available() returns False, and the version is 2.8.0+cpu"),
    ("shadowed-library", "system", "OSError: /usr/local/cuda/lib64/libcudnn_x.so.8: undefined symbol: cudnnFoo"),
    ("shadowed-library", "system nvidia-cudnn-cu12 torch", "Cannot load symbol cudnnFoo"),
    ("missing-library", "torch nvidia-cublas-cu12 system", "RuntimeError: Library libcublas.so.12 is not found or cannot be loaded"),
    ("missing-library", "system", raised("ImportError: libGL.so.1: cannot open shared object file", "alpha")),
    ("c-library", "system", "ImportError: version `GLIBCXX_3.4.29' not found (required by /site-packages/alpha/a.so)"),
    ("extension-source", "torch user-code", "a.cu:4:10: fatal error: THC/THC.h: No such file or directory"),
    ("missing-name", "transformers", "AttributeError: property 'pad_token' of 'MyTokenizer' object has no setter"),
    ("missing-name", "accelerate", "NameError: name 'PartialState' is not defined"),
    ("other-interpreter", "user-code system", "ModuleNotFoundError: No module named 'torch'\ntorch is already installed"),
    ("script", "user-code", raised("ValueError: DeepSpeed is not compatible with `fast=True`.", "transformers", statement="raise ValueError(")),
    ("script", "user-code", "KeyError: 'answer'"),
    ("shadowed-library", "system nvidia-nccl-cu12 torch", "undefined symbol ncclFoo"),
    ("shadowed-library", "system nvidia-cublas-cu11 torch", "OSError: /site-packages/nvidia/libcublas.so.11: undefined symbol: cublasLtFoo"),
    ("no-gpu", "user-code gpu", 'File "/Users/me/a.py", line 1, in f\nAssertionError: Torch not compiled with CUDA enabled'),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "blames", "text"), KINDS, ids=[f"{row[0]}:{row[1]}" for row in KINDS])
def test_kinds(kind, blames, text):
    found = first(text)
    assert (found.kind, found.blames, found.severity) == (kind, tuple(blames.split()), "error")
    assert found.evidence


@pytest.mark.parametrize(
    ("kind", "package", "text"),
    [
        ("suspected-package", "peft", raised("RuntimeError: the moon is full", "peft")),
        ("suspected-package", "datasets", "RuntimeError: the moon is full\nwhen I call load_dataset"),
        ("suspected-package", "peft", raised("RuntimeError: Please file a bug report.", "peft")),
        ("reported-version", "trl", "My script is broken with trl 0.30."),
    ],
)
def test_a_mere_suspicion_is_a_warning_and_explains_no_failed_check(kind, package, text):
    found = first(text)
    assert (found.kind, found.blames, found.severity) == (kind, (package,), "warning")
    assert not explain(text, {}, Target())


def test_a_slip_in_the_script_outweighs_talk_of_versions():
    assert first(
        "I updated peft to 0.22 and got an error.\n" + raised("NameError: name 'x' is not defined")
    ).blames == ("user-code",)


@pytest.mark.parametrize("sign", all_signs(), ids=lambda sign: sign["id"])
def test_each_sign_explains_its_example(sign):
    assert first(sign["example"]).kind == sign["id"]


@pytest.mark.parametrize(
    "error",
    [
        "torch.OutOfMemoryError: CUDA out of memory.",
        "RuntimeError: CUDA error: uncorrectable ECC error encountered",
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)",
        "ZeroDivisionError: division by zero",
    ],
)
def test_a_conflict_is_not_blamed_for_what_it_did_not_do(error):
    findings = diagnose_text(CONFLICTING + raised(error)).findings
    assert {name for each in findings if each.severity == "error" for name in each.blames} <= {*NOT_PACKAGES}
    assert [each.severity for each in findings if each.kind == "peft-silent-lora"] == ["warning"]


def test_an_exception_comes_before_a_warning():
    warning = "UserWarning: The installed version of bitsandbytes was compiled without GPU support.\n"
    assert first(warning + raised("IndexError: Target 9 is out of bounds.")).kind == "bad-index"


@pytest.mark.parametrize("machine", ["", "GPU 0: Tesla T4\nDriver Version: 570.1\n", "No GPU detected\n"])
def test_a_working_set_has_no_findings(machine):
    assert not diagnose_text(machine + WORKING).findings


def test_what_depends_on_unknown_hardware_is_not_claimed():
    old = "torch==2.4.1\nbitsandbytes==0.43.3\n"
    assert not diagnose_text(old).failed
    assert "bitsandbytes-needs-gpu" not in {finding.kind for finding in diagnose_text(old).findings}
    without_gpu = diagnose_text(f"{old}No GPU detected")
    assert "bitsandbytes-needs-gpu" in {finding.kind for finding in without_gpu.findings}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("torch==2.2.2\nnumpy==2.1.0", "pip install 'numpy<2' torch==2.2.2"),
        (CONFLICTING, "'peft<0.22' torch==2.13.0"),
        # One move would leave a second conflict.
        ("torch==2.4.1\nbitsandbytes==0.50.2\ntransformers==5.27.1\npeft==0.22.0", ",<5' 'peft"),
        # 4.43 would end the conflict, but cannot quantize on a CPU.
        ("torch==2.4.1\ntransformers==4.39.3\npeft==0.14.0\nbitsandbytes==0.50.2\nNo GPU detected", "transformers>=4.53"),
        # The new torch brings a triton that the old bitsandbytes cannot import.
        ("GPU 0: RTX 5090\ntorch==2.4.1\nbitsandbytes==0.43.3\ntransformers==4.57.6", "'bitsandbytes>=0.45"),
        ("torch==2.5.1\nbitsandbytes==0.43.3\ntransformers==4.57.6\nValueError: a serious vulnerability issue in torch.load", "'bitsandbytes>="),
        # Five conflicts.
        ("torch==2.5.1\ntransformers==5.27.1\npeft==0.19.0\naccelerate==0.34.2\nbitsandbytes==0.41.3\ntorchvision==0.19.1\nGPU 0: T4", "bitsandbytes>="),
        # An older transformers would load the file, and reopen the vulnerability.
        ("torch==2.5.1\ntransformers==4.57.6\nValueError: a serious vulnerability issue in torch.load", "torch==2.6.*"),
        ("GPU 0: P100\ntorch==2.9.1+cu128", "torch==2.9.1 --index-url https://download.pytorch.org/whl/cu126"),
        ("GPU 0: L4\nDriver Version: 570.1\ntorch==2.11.0+cu130", "whl/cu128"),
    ],
)  # fmt: skip
def test_the_smallest_fix(text, words):
    found = first(text)
    assert words in found.command
    assert found.fix.endswith(found.command)


def test_where_no_change_helps_it_names_a_profile():
    assert "envbuild install t4" in first(f"GPU 0: Tesla T4\ntorch==2.10.0+cu128\n{NO_KERNEL}").fix


def test_explain_knows_what_is_absent_and_keeps_quiet_when_it_does_not_know():
    packages = {"torch": "2.4.1", "triton": "3.0.0", "bitsandbytes": "0.43.3"}
    found = explain("ModuleNotFoundError: No module named 'setuptools'", packages, Target())[0]
    assert found.blames[0] == "setuptools" and "setuptools" in found.command
    assert not explain("RuntimeError: the moon is full", {"torch": "2.13.0+cpu"}, Target())


def test_a_rarer_cause_follows_as_a_warning():
    found = diagnose_text("RuntimeError: \"conv_cpu\" not implemented for 'Half'").findings
    assert [(each.severity, each.blames) for each in found] == [
        ("error", ("user-code",)),
        ("warning", ("torch",)),
    ]


@pytest.mark.parametrize(
    ("module", "command"), [("einops", "pip install einops"), ("_own_data", ""), ("odd", "")]
)
def test_only_a_known_package_gets_a_command_to_install_it(module, command):
    assert first(raised(f"ModuleNotFoundError: No module named '{module}'", "alpha")).command == command


def test_a_setuptools_without_pkg_resources_is_not_called_absent():
    found = first(
        "setuptools==84.0.0\n" + raised("ModuleNotFoundError: No module named 'pkg_resources'", "alpha")
    )
    assert "setuptools 84.0.0 does not have it" in found.cause
    assert found.command == "pip install 'setuptools<82'"


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        ("ModuleNotFoundError: No module named 'einops'", 'In the profile, put "einops" in `packages`.'),
        ("ValueError: Unknown RoPE scaling type x", "envbuild lock mine --upgrade-package=transformers"),
        ("RuntimeError: operator torchvision::nms does not exist", 'In the profile, put "torchvision", "torch==2.10.0" in `packages`.'),
        (raised("ImportError: cannot import name 'x' from 'peft.utils'", "peft"), ""),
    ],
)  # fmt: skip
def test_the_fix_for_a_lock_is_a_change_to_its_profile(error, fix):
    packages = dict(line.split("==") for line in WORKING.split())
    found = explain(error, packages, Target(), profile="mine")[0]
    assert found.command == fix
    assert "pip install" not in found.fix


def test_the_troubleshooting_page_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools/troubleshooting.py"))
    page = tool["page"]()
    assert tool["PAGE"].read_text(encoding="utf-8") == page, "Run python tools/troubleshooting.py"
    assert all(symptom in page for rule in load_rules().rules for symptom in rule.symptoms)
