"""Running uv. Bundles carry this module, and bring a uv of their own."""

import os
import re
import subprocess
import threading
from collections.abc import Mapping, Sequence

# These would make a result depend on the shell instead of the profile and its lock.
_NEVER_PASSED = re.compile(
    r"UV_((BUILD_)?CONSTRAINT|OVERRIDE|EXCLUDE|RESOLUTION|PRERELEASE|TORCH_BACKEND|(SYSTEM_)?PYTHON|"
    r"NO_BINARY|NO_VERIFY_HASHES)"
)
_FOR_FINDING_PYTHON = re.compile(r"UV_(PYTHON_\w+|OFFLINE|NATIVE_TLS|SYSTEM_CERTS|(NO_)?MANAGED_PYTHON)")
_FINDING = threading.Lock()
"""uv's finder asks sysconfig, whose first call is not safe beside another."""


def run_uv(
    arguments: Sequence[str | os.PathLike[str]],
    *,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    program: str | os.PathLike[str] | None = None,
    locked: bool = False,
) -> subprocess.CompletedProcess[str]:
    """`locked` says that the wheels are chosen and at hand, so the shell may only help to find a Python."""
    if program is None:
        from uv import find_uv_bin

        with _FINDING:
            program = find_uv_bin()
    inherited = {name: value for name, value in os.environ.items() if _passes(name, locked)}
    return subprocess.run(
        [program, "--color=never", "--no-progress", *arguments],
        input=stdin,
        env=inherited | {"UV_NO_WRAP": "1"} | dict(env or {}),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )


def _passes(variable: str, locked: bool) -> bool:
    if locked and variable.startswith("UV_"):
        return bool(_FOR_FINDING_PYTHON.fullmatch(variable))
    return not _NEVER_PASSED.fullmatch(variable)
