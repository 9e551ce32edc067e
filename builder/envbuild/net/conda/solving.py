"""Choosing packages of conda-forge that go together."""

import base64
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from requests.utils import get_auth_from_url

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError, UnsatisfiableError
from envbuild.compat.platforms import Arch
from envbuild.model.conda_package import CondaPackage
from envbuild.net.packages.channel import CHANNEL, FIX, channel_settings
from envbuild.net.packages.settings import host_of

# The oldest system that torch's wheels run on, so that the packages also serve a venv there.
_MACHINE = {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}
# Compiling is done with the system's linker. conda's does not look in the system's folders.
_LINKER = "ld_impl_"


def solve_python(version: str, arch: Arch, cache: Cache) -> tuple[CondaPackage, ...]:
    """The newest CPython with a GIL whose version starts so, and the libraries that it needs."""
    minor = int(version.split(".")[1])
    build = "*_cpython" if minor < 13 else f"*_cp3{minor}"
    packages = solve([f"python {version}.* {build}"], arch, cache)
    return tuple(package for package in packages if not package.name.startswith(_LINKER))


def solve(specs: Sequence[str], arch: Arch, cache: Cache) -> tuple[CondaPackage, ...]:
    """The packages for conda's match specs, with all that they depend on, in the order of their names."""
    answer = _ask(specs, arch, cache)
    if "conflict" in answer:
        cause = f"{CHANNEL} has no {', '.join(specs)} for {arch.name}:\n{answer['conflict'].strip()}"
        raise UnsatisfiableError(cause, "If you use a mirror, use a complete one.")
    if "failure" in answer:
        reason = answer["failure"].strip()
        raise EnvbuildError(f"{CHANNEL}'s package lists could not be read: {reason}", FIX)
    for row in answer["packages"]:
        if not (row["sha256"] and row["size"]):
            raise EnvbuildError(f"The mirror lists no sha256 and size for {row['path']}.", FIX)
    return tuple(sorted((CondaPackage(**row) for row in answer["packages"]), key=lambda each: each.name))


def _ask(specs: Sequence[str], arch: Arch, cache: Cache) -> dict[str, Any]:
    settings = channel_settings()
    # The login goes apart from the address, which rattler writes to its cache.
    login = ":".join(get_auth_from_url(settings.url))
    headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login != ":" else {}
    question = {
        "specs": list(specs),
        "subdir": arch.conda,
        "machine": _MACHINE,
        "url": urlsplit(settings.url)._replace(netloc=host_of(settings.url)).geturl(),
        "headers": headers,
        "checks_certificate": settings.checks_certificate,
        "cache": str(cache.entry("conda", "repodata")),
    }
    result = subprocess.run(
        [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
        input=json.dumps(question),
        env=os.environ | settings.variables,
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode:
        cause = f"py-rattler ended with status {result.returncode}: {result.stderr.strip()[-1000:]}"
        raise EnvbuildError(cause, "Install envbuild again.")
    answer: dict[str, Any] = json.loads(result.stdout)
    return answer
