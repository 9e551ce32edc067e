"""Debian's regular mirror, for a host that names none. An example in Debian's `apt` package names it."""

import hashlib
from contextlib import suppress

from envbuild.base import debfile, files
from envbuild.base.archives import files_in_tar
from envbuild.base.cache import Cache
from envbuild.model.lock import Deb
from envbuild.model.lock_file import shipped_locks
from envbuild.net.http import Client, Missing, Unavailable
from envbuild.net.packages.mirrors import named_in, snapshots

_EXAMPLES = {
    "usr/share/doc/apt/examples/sources.list": "sources.list",
    "usr/share/doc/apt/examples/debian.sources": "sources.list.d/debian.sources",
}
"""With their places among apt's settings."""


def mirrors(http: Client, cache: Cache) -> dict[str, list[str]]:
    """By archive. That one package comes from the snapshot archive, unless the cache has it."""
    deb = next(deb for lock in shipped_locks() for deb in lock.base if deb.name == "apt")
    if not _bring(deb, http, cache):
        return {}
    folder = cache.scratch()
    with debfile.part(cache.file(deb.sha256), "data") as data:
        for name, content in files_in_tar(data, lambda name: name.removeprefix("./") in _EXAMPLES):
            files.write(folder / _EXAMPLES[name.removeprefix("./")], content.read())
    return named_in(folder)


def _bring(deb: Deb, http: Client, cache: Cache) -> bool:
    """Not through the fetcher, whose threads may hold this very file's lock while they wait for a mirror."""
    path = cache.file(deb.sha256)
    if path.exists() and files.sha256_of(path) == deb.sha256:
        return True
    for root in snapshots(deb.archive, deb.seen):
        with suppress(Missing, Unavailable):
            data = b"".join(http.stream(f"{root}/{deb.path}", size=deb.size))
            if hashlib.sha256(data).hexdigest() == deb.sha256:
                files.write(path, data)
                return True
    return False
