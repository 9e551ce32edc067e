"""A Python that comes with packages of its own, such as a notebook's kernel."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.base.files import PathLike

_PROBE = """
import json, os, platform, sys, sysconfig
paths = sysconfig.get_paths()
print("\\n" + json.dumps({
    "full_python": "%d.%d.%d" % sys.version_info[:3],
    "arch": platform.machine(),
    "libc": platform.libc_ver(),
    "paths": paths,
    "search": [path for path in sys.path if path],
    "managed": sys.prefix == sys.base_prefix and os.path.exists(paths["stdlib"] + "/EXTERNALLY-MANAGED"),
}))
"""


@dataclass(frozen=True)
class Installed:
    version: str
    distribution: metadata.Distribution
    folder: Path
    movable: bool
    """False if it has no list of its files, is a checkout, or would be imported before a replacement."""


@dataclass(frozen=True)
class HostPython:
    executable: Path
    full_python: str
    arch: str
    glibc: str
    prefix: Path
    site: Path
    scripts: Path
    search: tuple[Path, ...]
    managed: bool
    include: Path

    @classmethod
    def of(cls, python: PathLike) -> "HostPython":
        fix = "Give the path of a Python, as in /usr/bin/python3."
        executable = shutil.which(os.path.expanduser(python))
        if not executable:
            raise UsageError(f"{python} is not a program.", fix)
        path = Path(executable).absolute()
        said = subprocess.run([path, "-c", _PROBE], cwd="/", stdin=subprocess.DEVNULL, capture_output=True)
        try:
            found = json.loads(said.stdout.splitlines()[-1])
        except (IndexError, ValueError):
            raise UsageError(f"{python} does not run as a Python 3.", fix) from None
        if found["libc"][0] != "glibc":
            raise EnvbuildError(f"{python} is not a Python for Linux with glibc.", "Use `envbuild run` here.")
        return cls(
            executable=path,
            full_python=found["full_python"],
            arch=found["arch"],
            glibc=found["libc"][1],
            prefix=Path(found["paths"]["data"]),
            site=Path(found["paths"]["purelib"]),
            scripts=Path(found["paths"]["scripts"]),
            search=tuple(map(Path, found["search"])),
            managed=found["managed"],
            include=Path(found["paths"]["include"]),
        )

    @property
    def python(self) -> str:
        return self.full_python.rpartition(".")[0]

    def installed(self) -> dict[str, Installed]:
        """By normalised name. Of two with one name, the first on the path is the one that is imported."""
        found: dict[str, Installed] = {}
        after_site = False
        for folder in self.search:
            is_site = folder.resolve() == self.site.resolve()
            metadata.MetadataPathFinder().invalidate_caches()
            for distribution in metadata.distributions(path=[str(folder)]):
                headers = distribution.metadata
                if "Name" in headers and "Version" in headers:
                    is_checkout = '"editable"' in (distribution.read_text("direct_url.json") or "")
                    listed = distribution.read_text("RECORD") is not None
                    movable = (after_site or (is_site and listed)) and not is_checkout
                    name = re.sub(r"[-_.]+", "-", headers["Name"]).lower()
                    found.setdefault(name, Installed(headers["Version"], distribution, folder, movable))
            after_site = after_site or is_site
        return found

    def require_writable(self) -> None:
        venv = "`envbuild install PROFILE --venv DIR` leaves this Python alone."
        if not os.access(self.site, os.W_OK):
            raise EnvbuildError(f"You may not write to {self.site}.", venv)
        if self.managed and not self._pip_may_write():
            raise EnvbuildError(
                f"The operating system manages the packages of {self.executable}.",
                f"On a throwaway machine, set PIP_BREAK_SYSTEM_PACKAGES=1. {venv}",
            )

    def _pip_may_write(self) -> bool:
        pip = subprocess.run([self.executable, "-m", "pip", "config", "list"], capture_output=True, cwd="/")
        values = [os.environ.get(f"{tool}_BREAK_SYSTEM_PACKAGES", "") for tool in ("PIP", "UV")]
        values += re.findall(r"break-system-packages='(\w+)'", pip.stdout.decode(errors="replace"))
        return any(value.lower() in ("1", "true", "yes", "on") for value in values)


def active_python() -> str | None:
    """That of the shell's active virtual or conda environment."""
    prefixes = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    candidates = (os.path.join(prefix, "bin", "python") for prefix in prefixes)
    return next(filter(os.path.exists, candidates), None)
