"""Which build of torch a lock has, and which one a wheel's name says that it is for."""

import re

from packaging.version import Version

from envbuild.base.errors import UnsatisfiableError
from envbuild.compat.builds import TorchBuild, cuda_of_index, torch_builds
from envbuild.compat.tables import dotted
from envbuild.model.profile import Profile
from envbuild.model.wheel import Wheel

_FOR_TORCH = re.compile(r"\+(?:cu(?P<cuda>\d\d)\d?\.?)?(?:torch|pt)(?P<torch>\d\.\d+)")


def build_of(torch: Wheel, profile: Profile) -> TorchBuild | None:
    series, label = Version(torch.version).release[:2], torch.torch_build
    for build in torch_builds(profile.hardware.arch.name):
        if build.series == series and (build.cuda == cuda_of_index(label) if label else build.on_pypi):
            return build
    return None


def torch_named_by(file: str) -> str:
    """The requirement that a wheel's name implies, as `+cu12torch2.8` does. Most imply none."""
    match = _FOR_TORCH.search(file)
    return f"torch=={match['torch']}.*" if match else ""


def require_same_torch(file: str, torch: Wheel | None, profile: Profile) -> None:
    match = _FOR_TORCH.search(file)
    if not (match and torch):
        return
    build = build_of(torch, profile)
    same_cuda = not (build and match["cuda"]) or (build.cuda or "").startswith(match["cuda"])
    if not (same_cuda and dotted(Version(torch.version).release[:2]) == match["torch"]):
        has = f" for {f'CUDA {build.cuda}' if build.cuda else 'the CPU'}" if build else ""
        cuda = f" with a CUDA {match['cuda']} build" if match["cuda"] else ""
        raise UnsatisfiableError(
            f"{file} is for another torch than the lock's, which is {torch.version}{has}.",
            f'Use the wheel for that torch, or pin "{torch_named_by(file)}"{cuda}.',
        )
