"""A folder of this machine as a source."""

import re
import subprocess
import tarfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from envbuild.base import files
from envbuild.base.cache import Cache
from envbuild.model.origin import FOLDER
from envbuild.model.profile.addresses import Address
from envbuild.model.profile.folders import files_of
from envbuild.oci.model import EPOCH
from envbuild.resolve.sources.source import Source

_ASKS_GIT = re.compile(
    r"setuptools.scm|use_scm_version|hatch.vcs|flit.scm|versioneer|versioningit|dunamai|\bpbr\b|"
    r"(dynamic|git).versioning|source *= *.scm|[\"']git[\"'] *,|\bgit (describe|rev-parse)"
)


def folder_source(cache: Cache, name: str, address: Address) -> Source:
    assert address.path
    folder = address.path.resolve()

    def fetch() -> Path:
        archive = cache.entry("sources", f"{address.content}.tar")
        if not archive.exists():
            pack(folder, files_of(folder), archive)
        return archive

    tag = _last_tag(folder) if asks_git(folder / address.subdirectory) else ""
    return Source(
        name, FOLDER, address.content, str(folder), fetch, address.key, address.subdirectory, tag=tag
    )


def asks_git(folder: Path) -> bool:
    """Whether the package's build reads its version from the repository."""
    paths = (folder / name for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    return any(_ASKS_GIT.search(path.read_text("utf-8", "replace")) for path in paths if path.is_file())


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


def _last_tag(folder: Path) -> str:
    """The distance from it is left out, or committing a lock would outdate that lock."""
    said = ""
    with suppress(FileNotFoundError):
        command = ["git", "describe", "--tags", "--abbrev=0", "--match=*[0-9]*"]
        said = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout
    version = re.search(r"\d+(\.\d+)*((a|b|rc)\d+)?", said)
    return version[0] if version else "0.0.0"
