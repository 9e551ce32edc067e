"""envbuild's own files in an environment, and the record of the wheels that it put there."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from envbuild.base import files
from envbuild.base.errors import UsageError
from envbuild.base.progress import Progress
from envbuild.environments.portable.recipe import Pin

FORMAT = 1
SUITE = "bin/envbuild-smoke"
FOLDER = "etc/envbuild"
SPEC = f"{FOLDER}/smoke.json"
SETTINGS = f"{FOLDER}/settings.json"
STARTUP = "site/_envbuild_settings.py"
LOCKED = f"{FOLDER}/locked.json"
ADDED = f"{FOLDER}/added.json"
"""The records of a whole lock, and of installs in place."""

Extras = Mapping[str, bytes]
"""Files by their path in a venv. Those under `site/` go into site-packages."""


def site_of(prefix: Path, python: str) -> Path:
    return prefix / f"lib/python{python}/site-packages"


def write_extras(extras: Extras, prefix: Path, python: str) -> None:
    # A .pth file imports the others as soon as it exists.
    for name in sorted(extras, key=lambda name: name.endswith(".pth")):
        first, _, rest = name.partition("/")
        files.write(
            path := site_of(prefix, python) / rest if first == "site" else prefix / name, extras[name]
        )
        if name == SUITE:
            path.chmod(0o755)


def recorded(path: Path) -> dict[str, Pin]:
    """The wheels that were checked and fully installed. Without a record, none are taken to be."""
    try:
        data = json.loads(path.read_bytes())
        return {pin.name: pin for pin in map(Pin.parse, data["wheels"])} if data["format"] == FORMAT else {}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}


def record(path: Path, pins: Iterable[Pin]) -> None:
    data = {"format": FORMAT, "wheels": [pin._asdict() for pin in sorted(pins)]}
    files.write(path, json.dumps(data, indent=1).encode())


def settings_of(venv: Path) -> dict[str, Any]:
    try:
        settings: dict[str, Any] = json.loads((venv / SETTINGS).read_bytes())
        if settings["format"] == FORMAT:
            return settings
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        pass
    raise UsageError(
        f"{venv} is not an environment that this envbuild installed.",
        f"Make it with `envbuild install PROFILE --venv {venv}`.",
    )


@contextmanager
def held(folder: Path, progress: Progress) -> Iterator[None]:
    """Keeps other installs out of a folder, whatever cache they use. Dies with its process."""
    import fcntl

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
