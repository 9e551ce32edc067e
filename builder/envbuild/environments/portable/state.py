"""envbuild's own files in an environment, and the record of the wheels that it put there."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from envbuild.base import files
from envbuild.base.errors import UsageError
from envbuild.base.progress import Progress
from envbuild.environments.portable.install_spec import parse_wheel
from envbuild.model.wheel import Wheel

FORMAT = 1
SUITE = "bin/envbuild-smoke"
FOLDER = "etc/envbuild"
SUITE_SPEC = f"{FOLDER}/smoke.json"
SETTINGS = f"{FOLDER}/settings.json"
STARTUP = "site/_envbuild_settings.py"
LOCKED = f"{FOLDER}/locked.json"
ADDED = f"{FOLDER}/added.json"
"""The records of a whole lock, and of installs in place."""

SupportFiles = Mapping[str, bytes]
"""The suite, the guards and the settings, by their path in a venv. `site/` stands for site-packages."""


def site_of(prefix: Path, python: str) -> Path:
    return prefix / f"lib/python{python}/site-packages"


def write_support_files(contents: SupportFiles, prefix: Path, python: str) -> None:
    # A .pth file imports the others as soon as it exists.
    for name in sorted(contents, key=lambda name: name.endswith(".pth")):
        root = site_of(prefix, python) if name.startswith("site/") else prefix
        path = root / name.removeprefix("site/")
        files.write(path, contents[name])
        if name == SUITE:
            path.chmod(0o755)


def recorded(path: Path) -> dict[str, Wheel]:
    """The wheels that were checked and fully installed. Without a record, none are taken to be."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        data = json.loads(path.read_bytes())
        if data["format"] == FORMAT:
            return {wheel.name: wheel for wheel in map(parse_wheel, data["wheels"])}
    return {}


def record(path: Path, wheels: Iterable[Wheel]) -> None:
    data = {"format": FORMAT, "wheels": [vars(wheel) for wheel in sorted(wheels)]}
    files.write(path, json.dumps(data, indent=1).encode())


def settings_of(venv: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        settings: dict[str, Any] = json.loads((venv / SETTINGS).read_bytes())
        if settings["format"] == FORMAT:
            return settings
    raise UsageError(
        f"{venv} is not an environment that this envbuild installed.",
        f"Make it with `envbuild install PROFILE --venv {venv}`.",
    )


@contextmanager
def exclusive(folder: Path, progress: Progress) -> Iterator[None]:
    """Keeps other installs out of a folder, whatever cache they use. Dies with its process."""
    import fcntl  # Windows lacks it, and can still write a bundle.

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.note(f"Waiting for another install into {folder}")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError as error:  # NFS locks only files that are open for writing.
            progress.note(f"{folder} cannot be locked ({error.strerror}), so run one install at a time")
        yield
    finally:
        os.close(descriptor)
