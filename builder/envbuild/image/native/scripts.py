"""Installing Debian packages that have maintainer scripts, with the base's own apt in a copy of the base."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild.base import cancellation, debfile
from envbuild.base.errors import EnvbuildError
from envbuild.compat.platforms import Arch, runs_here
from envbuild.host import sandbox
from envbuild.model.layout import SYSTEM_PATH
from envbuild.oci.model import EPOCH

_WORK = "/mnt/work"
_COMMAND = f"""set -e
umask 022
gcc -shared -fPIC -O1 -w -DEPOCH={EPOCH} -DOWNERS='"{_WORK}/owners"' -o /run/pretend.so {_WORK}/pretend.c
mkdir -p /run/lock
LD_PRELOAD=/run/pretend.so apt-get install --quiet --yes --no-install-recommends --allow-downgrades \\
    -o APT::Sandbox::User=root -o Dpkg::Use-Pty=0 -o Dpkg::Options::=--force-unsafe-io {_WORK}/*.deb
"""
_VARIABLES = {
    "PATH": SYSTEM_PATH,
    "HOME": "/root",
    "LC_ALL": "C.UTF-8",
    "DEBIAN_FRONTEND": "noninteractive",
    "SOURCE_DATE_EPOCH": str(EPOCH),
    "PYTHONHASHSEED": "0",
    "PERL_HASH_SEED": "0",
}
# Such lines only tidy up after an earlier release of the package.
_IDLE_LINE = re.compile(rb"\s*(#.*|set -e|dpkg-maintscript-helper .*)?")
_FIX = "Use --builder docker, which runs them as root."


@dataclass(frozen=True)
class Installed:
    root: Path
    owners: Mapping[str, tuple[int, int]]
    """The user and the group of each path that was given any."""


def has_scripts(package: Path) -> bool:
    control = debfile.control_files(package)
    lines = (line for name in ("preinst", "postinst") for line in control.get(name, b"").splitlines())
    return not all(map(_IDLE_LINE.fullmatch, lines))


def require_runnable(arch: Arch, names: Sequence[str]) -> None:
    cause = f"These Debian packages work only once their scripts have run: {', '.join(names[:8])}."
    if not runs_here(arch):
        raise EnvbuildError(cause, f"Build the image on Linux on {arch.name}.")
    try:
        sandbox.require_namespaces()
    except EnvbuildError as error:
        raise EnvbuildError(f"{cause} {error.cause}", f"{error.fix} That is --builder docker.") from None


def install(packages: Sequence[Path], base: Path, folder: Path) -> Installed:
    """`folder` is scratch space. The scripts have no network, and no service is started."""
    root, work = folder / "root", folder / "work"
    shutil.copytree(base, root, symlinks=True)
    for path in (work, folder / "tmp"):
        path.mkdir()
    (work / "owners").touch()
    shutil.copy(Path(__file__).with_name("pretend.c"), work)
    for number, package in enumerate(packages):
        shutil.copy(package, work / f"{number:05}.deb")
    settings = {
        "image": str(root),
        "writable": True,
        "blank": ["/run", "/mnt"],
        "mounts": [(str(work), _WORK, True), (str(folder / "tmp"), "/tmp", True)],
        "network": False,
        "uid": 0,
        "workdir": "/",
        "command": ["sh", "-c", _COMMAND],
        "env": _VARIABLES,
    }
    with sandbox.entering(settings, folder) as (command, descriptor):
        status = _run(command, descriptor, folder / "log")
    if status:
        said = "\n".join((folder / "log").read_text(errors="replace").splitlines()[-20:])
        raise EnvbuildError(f"The scripts of the profile's Debian packages failed:\n{said}", _FIX)
    return Installed(root, _owners((work / "owners").read_bytes()))


def _run(command: list[str], descriptor: int, log: Path) -> int:
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, pass_fds=[descriptor]
        ) as process,
    ):
        try:
            while process.poll() is None:
                cancellation.sleep(0.05)
        finally:
            process.kill()
    return process.returncode


def _owners(log: bytes) -> dict[str, tuple[int, int]]:
    """dpkg and others give a file its owner under a draft's name. -1 leaves the user or group as it was."""
    owners: dict[str, tuple[int, int]] = {}
    for record in filter(None, os.fsdecode(log).split("\0")):
        user, group, name = record.split(" ", 2)
        path = re.sub(r"(\.dpkg-new|\+)$", "", name.lstrip("/"))
        old_user, old_group = owners.get(path, (0, 0))
        owners[path] = (old_user if user == "-1" else int(user), old_group if group == "-1" else int(group))
    return owners
