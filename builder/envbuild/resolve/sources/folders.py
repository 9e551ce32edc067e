"""A folder of this machine as a source."""

import tarfile
from collections.abc import Iterable
from pathlib import Path

from envbuild.base import files
from envbuild.base.cache import Cache
from envbuild.model.origin import FOLDER
from envbuild.model.profile.folders import files_of, hash_of
from envbuild.oci.model import EPOCH
from envbuild.resolve.sources.source import Source


def folder_source(cache: Cache, name: str, folder: Path, address: str = "") -> Source:
    folder = folder.resolve()
    pin = hash_of(folder)

    def fetch() -> Path:
        archive = cache.entry("sources", f"{pin}.tar")
        if not archive.exists():
            pack(folder, files_of(folder), archive)
        return archive

    return Source(name or folder.name, FOLDER, pin, str(folder), fetch, address)


def pack(folder: Path, paths: Iterable[Path], archive: Path) -> None:
    """Keeps nothing of this machine: no owner, time or umask."""

    def plain(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.mode = 0o755 if member.mode & 0o100 else 0o644
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        member.mtime = EPOCH
        return member

    with files.replacing(archive) as file, tarfile.open(fileobj=file, mode="w") as tar:
        for path in paths:
            tar.add(path, f"source/{path.relative_to(folder).as_posix()}", recursive=False, filter=plain)
