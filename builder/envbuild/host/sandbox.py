"""Starting a command in namespaces that need no privilege."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from envbuild.base.errors import EnvbuildError

_ENTER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("namespaces.py"))]
_FIX = (
    "Allow unprivileged user namespaces (sysctl user.max_user_namespaces above 0; on Ubuntu, "
    "kernel.apparmor_restrict_unprivileged_userns=0), or use Docker."
)


def require_namespaces() -> None:
    probe = subprocess.run([*_ENTER, "--probe"], capture_output=True, text=True, check=False)
    if probe.returncode:
        raise EnvbuildError(f"This machine refuses the sandbox ({probe.stderr.strip()}).", _FIX)


@contextmanager
def entering(settings: Mapping[str, object], folder: Path) -> Iterator[tuple[list[str], int]]:
    """The command, and a descriptor that it must inherit. `folder` is scratch space."""
    (folder / "stage").mkdir()
    # A file with no name, since the variables may hold the user's tokens.
    with tempfile.TemporaryFile("w+", dir=folder) as file:
        json.dump({**settings, "stage": str(folder / "stage")}, file)
        file.seek(0)
        yield [*_ENTER, str(file.fileno())], file.fileno()
