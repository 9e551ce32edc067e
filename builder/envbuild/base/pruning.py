"""Measuring the cache, and freeing space in it."""

import os
from contextlib import suppress
from pathlib import Path

from envbuild.base.cache import Cache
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
"""What may be pruned. Nothing else in the folder is ever touched."""
KEPT = {"home": "the home folder of `run`, which is never pruned"}


def prune(cache: Cache) -> None:
    """Takes out every entry that no running command has leased. They are deleted when `cache` closes."""
    trash = cache.scratch()
    with in_use(cache.root) as leased:
        for kind in KINDS:
            for path in (cache.root / kind).glob("[!.]*"):
                if f"{kind}/{path.name}" not in leased:
                    with suppress(FileNotFoundError):
                        path.rename(trash / f"{kind}-{path.name}")


def sizes(root: Path) -> dict[str, int]:
    seen: set[int] = set()
    return {kind: _size(root / kind, seen) for kind in (*KINDS, *KEPT)}


def _size(top: Path, seen: set[int]) -> int:
    blocks, folders = 0, [str(top)]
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
