"""Which build of torch a project means, and how a profile says that."""

import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuild import compat
from envbuild.base.errors import EnvbuildError
from envbuild.compat.builds import TorchBuild, cuda_of_index, index_name, torch_builds
from envbuild.compat.tables import dotted
from envbuild.model.profile import Hardware
from envbuild.net.packages.settings import torch_index
from envbuild.resolve.projects.declared import Dependency, Remarks

FAMILY = ("torch", "torchvision", "torchaudio", "xformers")
"""PyTorch's index has these in each build, and PyPI has them in one."""

_LABEL = r"cpu|cu\d{2,3}|rocm[\d.]+|xpu"
_BROUGHT_BY_TORCH = re.compile(
    r"nvidia-(cublas|cuda-(cupti|nvrtc|runtime)|cudnn|cufft|cufile|curand|cusolver|cusparse(lt)?|nccl|nvjitlink"
    r"|nvshmem|nvtx)(-cu\d+)?|cuda-(toolkit|bindings)|(pytorch-)?triton(-rocm|-xpu)?"
)


def is_pytorchs(url: str) -> bool:
    """PyTorch's index, or a mirror that says that it is one."""
    parts = urlsplit(url)
    if url.startswith(torch_index("")) or f".{parts.hostname}".endswith(".pytorch.org"):
        return True
    return bool(re.search(r"[/.](pytorch(-wheels|-whl|-proxy)?|download\.pytorch\.org)[/.]", f"/{url}/"))


def comes_with_torch(dependency: Dependency) -> bool:
    return bool(_BROUGHT_BY_TORCH.fullmatch(dependency.name))


def with_cuda(
    hardware: Hardware, lines: Sequence[Dependency], indexes: Sequence[str], remarks: Remarks
) -> Hardware:
    """The hardware, with the CUDA that the project states for torch, if that can be had on it."""
    torch = [each for each in lines if each.name == "torch"]
    of_pins = [each.pin.partition("+")[2] or each.build for each in torch]
    bound = [label_in(each.index) for each in torch]
    general = [label_in(url) for url in indexes if is_pytorchs(url)]
    labels = [label for label in (*of_pins, *bound, *general) if label]
    if not labels:
        return hardware
    cuda = cuda_of_index(labels[0].partition(".")[0])
    if not hardware.gpu:
        why = "this profile is for a CPU" if labels[0] != "cpu" else ""
    elif not cuda:
        why = f"this profile is for the {hardware.gpu.name}"
    elif hardware.cuda:
        why = f"--cuda is {hardware.cuda}" if hardware.cuda != cuda else ""
    elif not (why := _obstacle(cuda, hardware, torch)):
        return replace(hardware, cuda=cuda)
    if why:
        remarks.leave_out(
            f"the {labels[0]} build of torch",
            f"It is not taken, since {why}.",
            "The lock takes a build that fits. For that one, write a profile for hardware that it suits.",
        )
    return hardware


def relabelled(dependency: Dependency, hardware: Hardware, lines: Sequence[Dependency]) -> Dependency:
    """A label stays only where it names the profile's CUDA, and PyPI's build is another."""
    public, _, label = dependency.pin.partition("+")
    if dependency.name not in FAMILY or not re.fullmatch(rf"({_LABEL})(\..*)?", label):
        return dependency
    torch = [each for each in lines if each.name == "torch"]
    builds = [build for build in _builds(torch, hardware) if build.cuda == hardware.cuda]
    if hardware.cuda and label == index_name(hardware.cuda) and not any(build.on_pypi for build in builds):
        return dependency
    return replace(dependency, versions=f"=={public}")


def label_in(url: str) -> str:
    found = re.search(rf"[/-]({_LABEL})(/|$)", urlsplit(url).path)
    return found[1] if found else ""


def _obstacle(cuda: str, hardware: Hardware, torch: list[Dependency]) -> str:
    try:
        compat.check_hardware(hardware.gpu, cuda, hardware.driver, hardware.arch.name)
    except EnvbuildError as error:
        return (
            error.cause[0].lower() + error.cause[1:-1] if error.cause.startswith("No") else error.cause[:-1]
        )
    builds = _builds(torch, hardware)
    known = any(build.cuda == cuda for build in torch_builds(hardware.arch.name))
    if known and builds and not any(build.cuda == cuda for build in builds):
        return "no release of torch that the project allows has it"
    return ""


def _builds(torch: list[Dependency], hardware: Hardware) -> list[TorchBuild]:
    """Those of the releases that the lines allow."""
    allowed = SpecifierSet()
    for each in torch:
        allowed &= f"=={Version(each.pin).base_version}" if each.pin else each.versions
    return [
        build
        for build in torch_builds(hardware.arch.name)
        if not (allowed & f"=={dotted(build.series)}.*").is_unsatisfiable()
    ]
