"""`envbuild cache`."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envbuild.base.cache import Cache
from envbuild.base.errors import EnvbuildError, explained
from envbuild.base.pruning import prune, sizes
from envbuild.image.plan import make_plan
from envbuild.model.lock_file import stored
from envbuild.model.profile import available, load
from envbuild.oci.store import LayerStore
from envbuild.publish.obtain import lease
from envbuild.runtime import verdicts


@dataclass(frozen=True)
class CacheUsage:
    folder: Path
    sizes: dict[str, int]
    """Bytes on disk by kind. A file with several links counts once."""
    freed_bytes: int | None = None


def cache_usage() -> CacheUsage:
    with explained(), Cache() as cache:
        return CacheUsage(cache.root, sizes(cache.root))


def prune_cache(*, everything: bool = False) -> CacheUsage:
    """Removes what no profile here needs or, with `everything`, all that no running command is using."""
    with explained(), Cache() as cache:
        before = sizes(cache.root)
        needed = [] if everything else list(available())
        for name in needed:
            with suppress(EnvbuildError):
                profile = load(name)
                if found := stored(profile):
                    lease(make_plan(profile, *found), LayerStore(cache))
        verdicts.keep_failures(cache)
        prune(cache)
    after = sizes(cache.root)
    return CacheUsage(cache.root, after, max(sum(before.values()) - sum(after.values()), 0))
