"""Starting apt-get with the settings in a folder: the host's own, or else that of envbuild's base."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from envbuild.base import locations
from envbuild.base.errors import EnvbuildError
from envbuild.base.progress import Progress
from envbuild.compat.platforms import runs_here
from envbuild.model import lock_file
from envbuild.model.profile import load
from envbuild.net.http import local_path
from envbuild.net.packages.fetcher import Fetcher

Done = subprocess.CompletedProcess[str]

# Of the host's settings, only those about reaching a mirror. None of them weakens a signature check.
_INHERITED = re.compile(r"Acquire::(https?::|Check-Valid-Until|Check-Date|Retries|ForceIPv)", re.IGNORECASE)
_PROFILES = ("cpu", "cpu-arm64")
"""One of their bases runs on this machine."""


def host_settings(fetcher: Fetcher, folder: Path) -> list[str]:
    """Lines for apt.conf."""
    if shutil.which("apt-get"):
        dump = subprocess.run(["apt-config", "dump"], capture_output=True, text=True, check=False).stdout
        return list(filter(_INHERITED.match, dump.splitlines()))
    if not fetcher.http.authorities:
        return []
    return [f'Acquire::https::CaInfo "{shutil.copy(fetcher.http.authorities, folder / "authorities.pem")}";']


def run(fetcher: Fetcher, folder: Path, arguments: Sequence[str], progress: Progress) -> Done:
    command = ["apt-get", "-q", *arguments]
    env = {"APT_CONFIG": str(folder / "apt.conf"), "LC_ALL": "C"}
    if not shutil.which("apt-get"):
        return _in_base(fetcher, folder, command, env, progress)
    return subprocess.run(
        command, env=os.environ | env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


def _in_base(
    fetcher: Fetcher, folder: Path, command: list[str], env: dict[str, str], progress: Progress
) -> Done:
    from envbuild.image.native.build import build_base
    from envbuild.image.plan import make_plan
    from envbuild.oci.store import LayerStore
    from envbuild.oci.unpack import root_of
    from envbuild.runtime.job import Job, Mount
    from envbuild.runtime.sandbox import Sandbox

    profiles = [load(locations.shipped("profiles") / f"{name}.toml") for name in _PROFILES]
    profile = next((each for each in profiles if runs_here(each.hardware.arch)), profiles[0])
    try:
        sandbox = Sandbox(fetcher.cache, profile.hardware.arch)
    except EnvbuildError as error:
        cause = f"Locking Debian packages needs apt-get or the sandbox. {error.cause}"
        raise EnvbuildError(
            cause, "Lock on a Linux machine and commit images/. Building needs no apt."
        ) from None
    plan = make_plan(profile, *lock_file.read(locations.shipped("images") / profile.name / lock_file.NAME))
    store = LayerStore(fetcher.cache)
    base = build_base(plan, store, progress)
    on_disk = filter(None, (local_path(url) for urls in fetcher.mirrors.values() for url in urls))
    mounts = [
        Mount(folder, str(folder)),
        *(Mount(path, str(path), False) for path in on_disk if path.exists()),
    ]
    proxies = {name.lower(): value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    output, errors = bytearray(), bytearray()
    job = Job(
        command, mounts=mounts, env=proxies | env, network=True, stdout=output.extend, stderr=errors.extend
    )
    status = sandbox.enter(root_of(base, store, progress), {"PATH": os.defpath}, job, gpus=False)
    return subprocess.CompletedProcess(
        command, status, output.decode(errors="replace"), errors.decode(errors="replace")
    )
