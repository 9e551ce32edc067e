"""Showing what the cache holds, and freeing space in it."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError, explained
from envbuild.base.leases import in_use
from envbuild.image.native.build import layer_specs
from envbuild.image.plan import Plan, make_plan
from envbuild.model import profile as profiles
from envbuild.oci.store import LayerStore
from envbuild.publish import records as prebuilt
from envbuild.resolve.folder import stored

KINDS = {
    "files": "wheels, Debian packages and pulled layers",
    "recipes": "what layers hold beyond the wheels",
    "trees": "unpacked layers",
    "roots": "images put together from unpacked layers",
    "venvs": "unpacked wheels for `install`",
    "bytecode": "compiled modules of small wheels",
    "partial": "unfinished downloads",
    "layers": "the index of layers",
    "mounts": "where blobs were pushed",
    "reports": "verdicts",
}
"""What may be pruned. Nothing else in the folder is ever touched."""
KEPT = {"home": "the home folder of `run`, which is never pruned"}


@dataclass(frozen=True)
class CacheUsage:
    folder: Path
    sizes: dict[str, int]
    """Bytes on disk by kind. A file with several links counts once."""
    freed_bytes: int | None = None


def cache_usage() -> CacheUsage:
    with explained(), Cache() as cache:
        return CacheUsage(cache.root, _sizes(cache.root))


def prune_cache(*, everything: bool = False) -> CacheUsage:
    """Removes what no profile here needs or, with `everything`, all that no running job is using."""
    with explained(), Cache() as cache:
        before, trash = _sizes(cache.root), cache.scratch()
        for name in () if everything else profiles.available():
            with suppress(EnvbuildError):
                profile = profiles.load(name)
                if found := stored(profile):
                    _lease(make_plan(profile, *found), cache)
        with in_use(cache.root) as leased:
            for kind in KINDS:
                for path in (cache.root / kind).glob("[!.]*"):
                    if f"{kind}/{path.name}" not in leased:
                        with suppress(FileNotFoundError):
                            path.rename(trash / f"{kind}-{path.name}")
    after = _sizes(cache.root)
    return CacheUsage(cache.root, after, max(sum(before.values()) - sum(after.values()), 0))


def _lease(plan: Plan, cache: Cache) -> None:
    """Naming an entry leases it."""
    store = LayerStore(cache)
    cache.entry("reports", f"{plan.key}.json")
    specs = layer_specs(plan)
    for file in (file for spec in specs for file in spec.files):
        cache.file(file.sha256)
    layers = [layer for spec in specs if (layer := store.find(spec.key))]
    base = store.image(plan.lock.image.digest) if plan.lock.image else None
    for image in filter(
        None, (base, prebuilt.pulled_before(plan, store), prebuilt.built_before(plan, store))
    ):
        cache.entry("roots", image.id)
        layers += image.layers
    for layer in layers:
        store.has(layer)
        store.tree_path(layer)


def _sizes(root: Path) -> dict[str, int]:
    seen: set[int] = set()
    return {kind: _size(root / kind, seen) for kind in (*KINDS, *KEPT)}


def _size(top: Path, seen: set[int]) -> int:
    blocks, folders = 0, [str(top)]
    while folders:
        # Other jobs rename and remove things meanwhile.
        with suppress(OSError), os.scandir(folders.pop()) as items:
            for item in items:
                if (inode := item.inode()) not in seen:
                    seen.add(inode)
                    try:
                        blocks += item.stat(follow_symlinks=False).st_blocks
                    except OSError:
                        continue
                    if item.is_dir(follow_symlinks=False):
                        folders.append(item.path)
    return blocks * 512
