"""Measuring the cache, and freeing space in it."""

import os
import re
from contextlib import suppress
from pathlib import Path

from envbuild.base.cache import Cache
from envbuild.base.files import without_draft_marks
from envbuild.base.leases import in_use

KINDS = {
    "files": "wheels, Debian packages and pulled layers",
    "recipes": "what layers hold beyond the wheels",
    "trees": "unpacked layers",
    "roots": "images put together from unpacked layers",
    "venvs": "unpacked wheels for `install`",
    "conda": "conda-forge's package lists",
    "bytecode": "compiled modules of small wheels",
    "sources": "git commits, folders, and the index of source builds",
    "logs": "the output of source builds",
    "partial": "unfinished downloads",
    "layers": "the index of layers",
    "mounts": "where blobs were pushed",
    "reports": "verdicts",
}
"""What may be pruned."""
KEPT = {"home": "the home folder of `run`, which is never pruned"}
# The folder may be one that the user also keeps things in, such as a cluster's scratch.
_ENTRY = re.compile(
    r"\w+/(proof-)?[0-9a-f]{64}(\.(json|tar|builds|metadata))?|logs/[\w.-]+-[0-9a-f]{12}-\w+\.log"
    r"|roots/python-[\d.]+-\w+|venvs/unpacked|conda/repodata"
)


def prune(cache: Cache) -> None:
    """Takes out every entry that no running command has leased. They are deleted when `cache` closes."""
    trash = cache.scratch()
    with in_use(cache.root) as leased:
        for kind in KINDS:
            for name, path in _entries(cache.root, kind):
                if name not in leased:
                    with suppress(FileNotFoundError):
                        path.rename(trash / f"{kind}-{path.name}")


def sizes(root: Path) -> dict[str, int]:
    seen: set[int] = set()
    places = {kind: [path for _, path in _entries(root, kind)] for kind in KINDS}
    places |= {kind: [root / kind] for kind in KEPT}
    return {kind: sum(_size(path, seen) for path in paths) for kind, paths in places.items()}


def _entries(root: Path, kind: str) -> list[tuple[str, Path]]:
    """By the name of their lease. A draft counts as the entry that it was to become."""
    named = ((f"{kind}/{without_draft_marks(path.name)}", path) for path in (root / kind).glob("*"))
    return [(name, path) for name, path in named if _ENTRY.fullmatch(name)]


def _size(top: Path, seen: set[int]) -> int:
    blocks, folders = 0, [str(top)]
    with suppress(OSError):
        status = top.lstat()
        if status.st_ino not in seen and not top.is_dir():
            seen.add(status.st_ino)
            blocks = status.st_blocks
    while folders:
        # Other jobs rename and remove things meanwhile.
        with suppress(OSError), os.scandir(folders.pop()) as items:
            for item in items:
                if item.inode() not in seen:
                    seen.add(item.inode())
                    try:
                        blocks += item.stat(follow_symlinks=False).st_blocks
                    except OSError:
                        continue
                    if item.is_dir(follow_symlinks=False):
                        folders.append(item.path)
    return blocks * 512
