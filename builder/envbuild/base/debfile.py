"""Reading the parts of a Debian package."""

import bz2
import gzip
import lzma
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from debian.arfile import ArError, ArFile

from envbuild.base.archives import files_in_tar
from envbuild.base.errors import EnvbuildError

_OPENERS: dict[str, Callable[[Any], Any]] = {
    "": lambda f: f,
    ".gz": gzip.open,
    ".xz": lzma.open,
    ".bz2": bz2.open,
}


@contextmanager
def part(path: Path, name: str) -> Iterator[IO[bytes]]:
    """The `control` or `data` tar of a package, decompressed as it is read."""
    try:
        with path.open("rb") as file:
            for member in ArFile(fileobj=file).getmembers():
                if opener := _OPENERS.get(member.name.removeprefix(f"{name}.tar")):
                    yield opener(member)
                    return
            raise ArError(f"it has no {name} archive in a form that Debian uses")
    except (ArError, tarfile.TarError, lzma.LZMAError, EOFError) as error:
        raise EnvbuildError(f"{path} is not a sound Debian package: {error}.", "Lock it again.") from None


def control_files(path: Path) -> dict[str, bytes]:
    """`control`, the maintainer scripts and their like, by name."""
    with part(path, "control") as stream:
        return {name.removeprefix("./"): content.read() for name, content in files_in_tar(stream, bool)}


def installed_stanza(control: bytes) -> str:
    """A package's entry in dpkg's status file."""
    first, _, rest = control.decode().strip().partition("\n")
    return f"{first}\nStatus: install ok installed\n{rest}\n"
