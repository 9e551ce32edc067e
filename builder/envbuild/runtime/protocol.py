"""What every runner must do."""

from typing import Protocol

from envbuild.base.progress import Progress
from envbuild.image.built import Built
from envbuild.runtime.job import Job


class Runner(Protocol):
    name: str
    needs_files: bool
    """Whether it runs from the unpacked image."""

    @property
    def has_gpu(self) -> bool: ...

    def run(self, built: Built, job: Job, progress: Progress) -> int:
        """The command's exit status, as a shell would give it. GPUs are there if the profile has one."""
