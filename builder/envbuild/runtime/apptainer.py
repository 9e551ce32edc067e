"""The apptainer runner. It runs the unpacked image as it lies in the cache, so nothing is converted."""

import csv
import io
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.compat.platforms import Arch
from envbuild.model import layout
from envbuild.runtime.job import Job, Mount
from envbuild.runtime.process import run_process
from envbuild.runtime.unpacked import UnpackedRunner

PREFIX = "APPTAINERENV_"
INHERITED = (PREFIX, "SINGULARITYENV_")
"""Variables that would change the image's."""


class Apptainer(UnpackedRunner):
    name = "apptainer"

    def __init__(self, cache: Cache, arch: Arch) -> None:
        super().__init__(cache, arch)
        if not shutil.which("apptainer"):
            fix = "Install Apptainer 1.1 or later. On a cluster, try `module load apptainer`."
            raise EnvbuildError("There is no `apptainer` on PATH.", fix)

    def enter(self, root: Path, image_env: dict[str, str], job: Job, gpus: bool) -> int:
        # Variables may hold the user's tokens, so they stay off the command line.
        env = {name: value for name, value in os.environ.items() if not name.startswith(INHERITED)}
        visible = {name: env[name] for name in ("CUDA_VISIBLE_DEVICES",) if name in env}
        env |= {PREFIX + name: value for name, value in {**image_env, **visible, **job.env}.items()}
        words = [*options(gpus, job.network, job.mounts), f"--workdir={self._cache.scratch()}", str(root)]
        return run_process(["apptainer", *words, *job.command], job, env)


def options(gpus: bool, network: bool = False, mounts: Sequence[Mount] = ()) -> list[str]:
    """What follows `apptainer`. Without `--workdir` too, /tmp would hold only 64 MB."""
    words = ["--silent", "exec", "--containall", "--no-privs", "--no-eval", f"--home={layout.HOME}"]
    words.append(f"--pwd={layout.WORKDIR}")
    if gpus:
        words.append("--nv")
    if not network:
        words += ["--net", "--network=none", "--hostname=localhost"]
    return [*words, *(f"--mount={_fields(mount)}" for mount in mounts)]


def _fields(mount: Mount) -> str:
    """`--mount` takes a row of CSV, so unlike `--bind` it allows commas and colons in paths."""
    fields = ["type=bind", f"source={mount.source}", f"destination={mount.target}"]
    row = io.StringIO()
    csv.writer(row).writerow(fields if mount.writable else [*fields, "ro"])
    return row.getvalue().removesuffix("\r\n")
