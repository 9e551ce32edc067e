"""A build that does not suit the card or the driver, and a card that is not seen."""

import re
from collections.abc import Callable, Iterator, Mapping

from envbuild.compat.builds import TorchBuild, cuda_of_index
from envbuild.compat.drivers import driver_floor
from envbuild.compat.tables import numbers
from envbuild.doctor.case import Case
from envbuild.doctor.kinds.binaries import cpu_bitsandbytes
from envbuild.doctor.model import Lead
from envbuild.doctor.names import USER, data
from envbuild.doctor.paste import Hit

_NO_CODE = (
    r"is not compatible with the current PyTorch installation|no kernel image is available"
    r"|PyTorch no longer supports this GPU|which is of (?:cuda|compute) capability|invalid device function"
    r"|invalid value for --gpu-architecture|kernel \S+ is for sm\d+|CUBLAS_STATUS_ARCH_MISMATCH"
    r"|(?<!Error 500: )named symbol not found|Unsupported gpu architecture|Unknown CUDA arch \("
    r"|sm_\d+[af]? is not (?:defined for|a recognized)|hipErrorNoBinaryForGpu|for GPU arch ?: gfx"
)
_SAID_BY_TORCH = r"current PyTorch install|PyTorch no longer supports|supported by this version of PyTorch"
_OLD_DRIVER = (
    r"driver on your system is too old|driver version is insufficient"
    r"|PTX was compiled with an unsupported toolchain|cudaErrorInsufficientDriver"
    r"|requires a newer CUDA driver"
    r"|provided PTX|API call is not supported in the installed CUDA driver|the CUDA driver.{0,20} is too old"
    r"|Unsupported \.version \d|device kernel image is invalid"
)
_CPU_BUILD = (
    r"not compiled with CUDA|PyTorch is not linked with support for cuda|_C has no attribute _cuda_\w+"
    r"|Could not run aten::\S+ with arguments from the CUDA backend|Cannot initialize CUDA without ATen_cuda"
)
_NO_DEVICE = (
    r"Found no NVIDIA driver|No CUDA GPUs are available|no CUDA-capable device|No GPU found|0 active drivers"
    r"|cuda\.is_available\(\)(?: is| returns|:| =+| ->)? False|(?:Is CUDA available|CUDA available): False"
    r"|Torch is not able to use GPU|only supported with GPUs, no GPUs found"
    r"|CUDA is required but not available|cannot find any torch accelerator|GPU is (?:needed|required)"
    r"|Attempting to deserialize object on a CUDA|Invalid CUDA device=|Failed to infer device type"
    r"|(?:requires|needs?|only works on) (?:an? )?(?:NVIDIA |CUDA )?GPUs?\b(?! with)|No NVIDIA GPU found"
    r"|can only be used on (?:CUDA|GPU)|No supported gpu backend|CUDA is not available"
    r"|No CUDA runtime is found|cudaErrorNoDevice|No HIP GPUs|(?-i:No devices were found)"
)
_CPU_BITSANDBYTES = (
    r"bitsandbytes was compiled without GPU support|CUDA Setup failed despite|name str2optimizer\w+ is not"
    r"|(?:no attribute|function) c(?:adam|quantize|dequantize|get_col|igemm)\w+"
    r"|(?:Could not|Failed to) load bitsandbytes native|not available in CPU-only version of bitsandbytes"
    r"|CUDA SETUP: (?:CUDA detection failed|Setup Failed)|argument of type WindowsPath is not iterable"
)
# Only a CUDA build of torch looks for a driver, and code that asks for a GPU says nothing of the build.
_MAY_BE_CPU_BUILD = re.compile(
    r"(?i)is_available|available: false|not able to use|CUDA is not avail|deserialize"
    r"|only works on|accelerator|GPUs found"
)
_NO_LIBRARY = r"(?:not found|Could not find)[^/]{0,50}\S{0,300}?libbitsandbytes_cuda(\d{3})\w*\.(?:so|dll)"
_KERNEL_PACKAGES = ("bitsandbytes", "flash-attn", "xformers", "vllm", "deepspeed", "triton", "torchvision")


def leads(case: Case) -> Iterator[Lead]:
    readers = {
        _NO_CODE: no_code,
        _OLD_DRIVER: _old_driver,
        _CPU_BUILD: _cpu_build,
        _NO_DEVICE: _no_device,
        _NO_LIBRARY: _bitsandbytes_library,
        _CPU_BITSANDBYTES: cpu_bitsandbytes,
    }
    return first_leads(case, readers)


def first_leads(case: Case, readers: Mapping[str, Callable[[Case, Hit], Lead | None]]) -> Iterator[Lead]:
    """What each reader makes of the best hit of its pattern."""
    for pattern, read in readers.items():
        if hit := case.paste.find(pattern):
            yield from filter(None, [read(case, hit)])


def is_unfit(case: Case) -> bool:
    gpu, build = case.facts.gpu, case.stack.build
    return bool(gpu and build and build.cuda and not build.fits(gpu))


def card(case: Case) -> str:
    return f"the {case.facts.gpu}" if case.facts.gpu else "this card"


def named_owner(case: Case) -> str | None:
    """The package other than torch whose source file or compiler the message names."""
    return next((name for name, pattern in data("names")["kernels"].items() if case.paste.has(pattern)), None)


def kernel_owner(case: Case, hit: Hit) -> str | None:
    return named_owner(case) or next((name for name in hit.packages[:2] if name in _KERNEL_PACKAGES), None)


def no_code(case: Case, hit: Hit) -> Lead:
    facts, build = case.facts, case.stack.build
    said = case.paste.has(_SAID_BY_TORCH)
    unfit = is_unfit(case)
    if case.paste.has("Unsupported gpu architecture") and not unfit:
        cause = f"The CUDA toolkit that compiles the extension does not know {card(case)}."
        advice = (
            "Install a toolkit of torch's CUDA version, and set TORCH_CUDA_ARCH_LIST to the card's "
            "capability."
        )
        return hit.lead("toolkit", ("system",), cause, advice)
    blames_torch = said or (unfit and not (facts.torch_is_guessed and named_owner(case)))
    package = None if blames_torch else kernel_owner(case, hit)
    if package:
        cause = f"{facts.named(package)} has no GPU code for {card(case)}."
        advice = "Use a release that is built for this card, or build it from source on this machine."
        return hit.lead("no-gpu-code", (package, "gpu"), cause, advice, case.upgrade(package))
    command = ""
    if facts.gpu and (said or unfit or build is None):
        command = case.other_torch(lambda other: not build or other.version != build.version)
    advice = "Install a build that has." if command else case.nearest_profile()
    blames = ("torch", "gpu")
    if said or unfit:
        cause = f"{facts.named('torch')} has no GPU code for {card(case)}."
        sure = said or not facts.torch_is_guessed
        return hit.lead("no-gpu-code", blames, cause, advice, command, "certain" if sure else "likely")
    cause = f"{facts.named('torch')}, or an extension of it, has no GPU code for {card(case)}."
    check = "If `torch.ones(1).cuda() + 1` works, the fault is in an extension and not in torch."
    return hit.lead("no-gpu-code", blames, cause, advice, command, check=check)


def _old_driver(case: Case, hit: Hit) -> Lead:
    facts, cuda = case.facts, case.stack.cuda
    floor = f" to {driver_floor(cuda, facts.gpu)} or later" if cuda else ""
    driver = f"driver {facts.driver}" if facts.driver else "the driver"
    if "PTX" in hit[0].upper() or "kernel image" in hit[0] or ".version" in hit[0]:
        package = kernel_owner(case, hit) or "torch"
        cause = f"{facts.named(package)} has code from a newer CUDA toolkit than {driver} can compile."
        advice = "Update the driver, or use a build for the CUDA version that nvidia-smi shows."
        return hit.lead("old-driver", ("driver", package), cause, advice)

    def older(other: TorchBuild) -> bool:
        return other.cuda is not None and (cuda is None or numbers(other.cuda) < numbers(cuda))

    command = case.other_torch(older) if facts.driver else ""
    cause = f"{facts.named('torch')} is built for a newer CUDA than {driver} supports."
    advice = f"Update the driver{floor}, or install a build for an older CUDA."
    return hit.lead("old-driver", ("driver", "torch"), cause, advice, command, "certain")


def _cpu_build(case: Case, hit: Hit) -> Lead:
    facts = case.facts
    if facts.system == "macOS" or facts.gpu_count == 0:
        device = "mps" if facts.system == "macOS" else "cpu"
        cause = "The code asks for CUDA on a machine that has no NVIDIA GPU."
        advice = f'Replace "cuda" and .cuda() with the device "{device}".'
        return hit.lead("no-gpu", (USER, "gpu"), cause, advice, confidence="certain")
    command = case.other_torch(lambda build: bool(build.cuda))
    advice = "Install a CUDA build." if command else "Update the driver, then install a CUDA build of torch."
    has_card = facts.gpu or facts.driver
    check = "" if has_card else 'If `nvidia-smi` shows no card, use the device "cpu" instead.'
    cause = f"{facts.named('torch')} is a CPU-only build, and the code asks for a GPU."
    return hit.lead("cpu-build", ("torch",), cause, advice, command, "certain", check)


def _no_device(case: Case, hit: Hit) -> Lead | None:
    facts = case.facts
    stated = "available: false" in hit[0].lower()
    if (stated and not (facts.gpu or facts.driver)) or (facts.complete and "No devices" in hit[0]):
        return None
    if case.stack.cpu_only and (facts.gpu or facts.driver or "is_available" in hit[0]):
        return _cpu_build(case, hit)
    if any(match.rule.id == "torch-driver" and case.is_established(match) for match in case.matches):
        return _old_driver(case, hit)
    if "bitsandbytes" in hit.packages[:2] or re.search("for bitsandbytes|quantization", hit.text):
        cause = f"{facts.named('bitsandbytes')} needs a GPU here, and the process sees none."
        advice = "Late releases train on a CPU, as in `envbuild make cpu`:"
        command = case.upgrade("bitsandbytes", "transformers")
        return hit.lead("no-gpu", ("bitsandbytes", "gpu"), cause, advice, command)
    blames = ["driver", "gpu", "system"]
    if not case.stack.build and _MAY_BE_CPU_BUILD.search(hit[0]):
        blames.append("torch")
    cause = "The process sees no GPU: there is none, it is hidden, or its driver is not loaded."
    advice = (
        "Start a container with `--gpus all`, choose a GPU runtime in a notebook, "
        "and check CUDA_VISIBLE_DEVICES."
    )
    check = "If `nvidia-smi` works in the same shell, run `envbuild doctor` there."
    return hit.lead("no-gpu", blames, cause, advice, "", "possible" if stated else "likely", check)


def _bitsandbytes_library(case: Case, hit: Hit) -> Lead:
    cause = f"{case.facts.named('bitsandbytes')} has no library for CUDA {cuda_of_index(f'cu{hit[1]}')}."
    advice = (
        "Upgrade it. Or set BNB_CUDA_VERSION to the nearest version of that major "
        "that its folder has a file for."
    )
    command = case.upgrade("bitsandbytes")
    return hit.lead("bitsandbytes-cuda", ("bitsandbytes",), cause, advice, command, "certain")
