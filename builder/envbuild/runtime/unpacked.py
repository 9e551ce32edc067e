"""What the runners that start the image's unpacked root on this machine share."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.base.progress import Progress
from envbuild.compat.platforms import Arch, runs_here
from envbuild.host import nvidia
from envbuild.image.built import Built
from envbuild.oci.store import LayerStore
from envbuild.oci.unpack import root_of
from envbuild.runtime.job import Job


class UnpackedRunner(ABC):
    name: str
    needs_files = True

    def __init__(self, cache: Cache, arch: Arch) -> None:
        if not runs_here(arch):
            fix = "Use Docker, or such a machine."
            raise EnvbuildError(f"The {self.name} runner needs Linux on {arch.name}.", fix)
        self._cache = cache

    @cached_property
    def has_gpu(self) -> bool:
        return nvidia.has_gpu()

    def run(self, built: Built, job: Job, progress: Progress) -> int:
        assert built.image, "only Docker can run what Docker built"
        root = root_of(built.image, LayerStore(self._cache), progress)
        gpus = bool(built.plan.profile.hardware.gpu) and self.has_gpu
        return self.enter(root, built.image.env, job, gpus)

    @abstractmethod
    def enter(self, root: Path, image_env: dict[str, str], job: Job, gpus: bool) -> int:
        """Runs the job in this root, and returns its exit status."""
