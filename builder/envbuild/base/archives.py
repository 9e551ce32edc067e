"""Small archives, read or written whole in memory."""

import io
import stat
import tarfile
from collections.abc import Callable, Iterator, Mapping
from typing import IO


def files_in_tar(stream: IO[bytes], wanted: Callable[[str], object]) -> Iterator[tuple[str, IO[bytes]]]:
    """The name and content of each wanted file, in one pass. Read a content before taking the next."""
    with tarfile.open(fileobj=stream, mode="r|*") as archive:
        for member in archive:
            if member.isfile() and not member.issparse() and wanted(member.name):
                content = archive.extractfile(member)
                assert content
                yield member.name, content


def zip_of(members: Mapping[str, bytes], shebang: bytes = b"") -> bytes:
    """The same members give the same bytes on any system."""
    import zipfile

    output = io.BytesIO()
    output.write(shebang)
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)
            member.create_system = 3  # Unix
            member.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(member, content)
    return output.getvalue()
