"""The sandbox runner: the image's unpacked root, in namespaces that need no privilege."""

from pathlib import Path

from envbuild.base.cache import Cache
from envbuild.compat.platforms import Arch
from envbuild.host import nvidia, sandbox
from envbuild.model import layout
from envbuild.runtime.job import Job, Mount
from envbuild.runtime.process import run_process
from envbuild.runtime.unpacked import UnpackedRunner


class Sandbox(UnpackedRunner):
    name = "sandbox"

    def __init__(self, cache: Cache, arch: Arch) -> None:
        super().__init__(cache, arch)
        sandbox.require_namespaces()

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
        settings = {
            "image": str(root),
            "writable": False,
            "blank": [layout.DRIVER, "/run", "/mnt"],
            "mounts": [(str(m.source), m.target, m.writable) for m in (*mounts, *job.mounts)],
            "network": job.network,
            "uid": layout.UID,
            "workdir": layout.WORKDIR,
            "command": list(job.command),
            "env": {"HOME": layout.HOME, **image_env, **job.env},
        }
        with sandbox.entering(settings, folder) as (command, descriptor):
            return run_process(command, job, pass_fds=[descriptor])
