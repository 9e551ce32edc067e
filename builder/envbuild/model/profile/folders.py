"""Which files of a folder make up the package in it."""

import os
from collections.abc import Iterator
from pathlib import Path

from envbuild.base import locations
from envbuild.base.errors import UsageError
from envbuild.base.files import fingerprint, sha256_of

MAX_BYTES = 1 << 30
_LITTER = {".git", ".hg", "__pycache__", ".DS_Store", ".ipynb_checkpoints", "node_modules", ".tox", ".nox"}
_OUTPUTS = {"build", "dist", "wandb", ".eggs"}
_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")
"""Of environments and caches."""


def files_of(folder: Path) -> list[Path]:
    """Leaves out what git ignores, environments, caches, and envbuild's own files."""
    folder = folder.resolve()
    ignored = _ignored_by_git(folder)
    ignored |= {folder / name for name in _OUTPUTS if not (folder / name / "__init__.py").exists()}
    ignored |= {locations.cache_root().resolve(), *Path.cwd().glob("profiles/*.toml")}
    ignored |= {lock.parent for lock in locations.outputs("any").parent.resolve().glob("*/lock.toml")}
    found, size = [], 0
    for path in _walk(folder, ignored):
        found.append(path)
        size += path.lstat().st_size
        if size > MAX_BYTES:
            fix = "List its data and checkpoints in .gitignore, or move them out."
            raise UsageError(f"{folder} holds more than 1 GiB, which is too much for a package.", fix)
    return found


def hash_of(folder: Path) -> str:
    folder = folder.resolve()
    return fingerprint({path.relative_to(folder).as_posix(): _state(path) for path in files_of(folder)})


def _state(path: Path) -> object:
    if path.is_symlink():
        return os.readlink(path)
    return sha256_of(path), bool(path.stat().st_mode & 0o100)


def _walk(folder: Path, ignored: set[Path]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path in ignored or path.name in _LITTER or path.suffix == ".egg-info":
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and not any((path / mark).exists() for mark in _MARKS):
            yield from _walk(path, ignored)


def _ignored_by_git(folder: Path) -> set[Path]:
    """By the repository's own files alone, so that every clone gives the same answer."""
    import subprocess

    listing = ["ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-per-directory=.gitignore"]
    try:
        command = ["git", "-c", "core.fsmonitor=false", *listing]
        result = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    except FileNotFoundError:
        return set()
    return {folder / os.fsdecode(name) for name in result.stdout.split(b"\0") if name} - {folder}
