"""Running the uv that was installed with envbuild."""

import os
import subprocess
from collections.abc import Mapping, Sequence

# These would make a result depend on the shell instead of the profile and its lock.
_IGNORED = {
    f"UV_{name}"
    for name in (
        *("CONSTRAINT", "OVERRIDE", "EXCLUDE", "RESOLUTION", "PRERELEASE", "TORCH_BACKEND"),
        *("PYTHON", "SYSTEM_PYTHON", "NO_BINARY", "NO_VERIFY_HASHES"),
    )
}


def run_uv(
    arguments: Sequence[str | os.PathLike[str]], *, stdin: str = "", env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    from uv import find_uv_bin

    inherited = {name: value for name, value in os.environ.items() if name not in _IGNORED}
    return subprocess.run(
        [find_uv_bin(), "--color=never", "--no-progress", *arguments],
        input=stdin,
        env=inherited | {"UV_NO_WRAP": "1"} | dict(env or {}),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
