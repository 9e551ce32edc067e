"""The sandbox runner: the image's unpacked root, in namespaces that need no privilege."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError
from envbuild.compat.platforms import Arch
from envbuild.host import nvidia
from envbuild.model import layout
from envbuild.runtime.job import Job, Mount
from envbuild.runtime.process import run_process
from envbuild.runtime.unpacked import UnpackedRunner

_ENTER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("namespaces.py"))]
_FIX = (
    "Allow unprivileged user namespaces (sysctl user.max_user_namespaces above 0; on Ubuntu, "
    "kernel.apparmor_restrict_unprivileged_userns=0), or use Docker."
)


class Sandbox(UnpackedRunner):
    name = "sandbox"

    def __init__(self, cache: Cache, arch: Arch) -> None:
        super().__init__(cache, arch)
        probe = subprocess.run([*_ENTER, "--probe"], capture_output=True, text=True, check=False)
        if probe.returncode:
            raise EnvbuildError(f"This machine refuses the sandbox ({probe.stderr.strip()}).", _FIX)

    def enter(self, root: Path, image_env: dict[str, str], job: Job, gpus: bool) -> int:
        folder = self._cache.scratch()
        mounts = []
        for name, target in (("tmp", "/tmp"), ("var-tmp", "/var/tmp"), ("home", layout.HOME)):
            (folder / name).mkdir()
            mounts.append(Mount(folder / name, target))
        if job.network:
            names = [Path("/etc", name) for name in ("resolv.conf", "hosts")]
            mounts += [Mount(path, str(path), writable=False) for path in names if path.exists()]
        if gpus:
            mounts += [Mount(device, str(device)) for device in nvidia.devices()]
            mounts += [Mount(store, str(store), writable=False) for store in nvidia.driver_store()]
            for place, found in (("lib64", nvidia.libraries()), ("bin", nvidia.tools())):
                mounts += [Mount(path, f"{layout.DRIVER}/{place}/{n}", False) for n, path in found.items()]
        (folder / "root").mkdir()
        settings = {
            "image": str(root),
            "stage": str(folder / "root"),
            "blank": [layout.DRIVER, "/run", "/mnt"],
            "mounts": [(str(m.source), m.target, m.writable) for m in (*mounts, *job.mounts)],
            "network": job.network,
            "uid": layout.UID,
            "workdir": layout.WORKDIR,
            "command": list(job.command),
            "env": {"HOME": layout.HOME, **image_env, **job.env},
        }
        # A file with no name, since the variables may hold the user's tokens.
        with tempfile.TemporaryFile("w+", dir=folder) as file:
            json.dump(settings, file)
            file.seek(0)
            return run_process([*_ENTER, str(file.fileno())], job, pass_fds=[file.fileno()])
