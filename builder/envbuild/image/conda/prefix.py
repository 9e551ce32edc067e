"""The files that unpacked conda packages put into a prefix.

Docker's build context gets a copy of this module, so it may import only the standard library.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

# Manuals stay out as they do from Debian's slim images. Bytecode is compiled anew, with no times in it.
_LEFT_OUT = re.compile(r"(share/(man|doc|info)|man)/|.*\.pyc$")
_AUTHORITIES = "ssl/cert.pem"


class Member(NamedTuple):
    path: str
    """From the prefix."""
    data: bytes = b""
    mode: int = 0o644
    link: str = ""


def members(packages: Iterable[Path], prefix: str, authorities: str | None = None) -> Iterator[Member]:
    """Each path once. `authorities` is the bundle that OpenSSL is to trust in place of conda's own.

    Raises ValueError for a package that cannot be installed there.
    """
    seen = set()
    if authorities:
        seen.add(_AUTHORITIES)
        yield Member(_AUTHORITIES, link=authorities)
    for package in packages:
        for member in (*_contents(package, prefix), *_licences(package)):
            if member.path not in seen:
                seen.add(member.path)
                yield member


def write(files: Iterable[Member], folder: Path) -> None:
    root = folder.resolve()
    for member in files:
        path = root / member.path
        if not path.parent.resolve().is_relative_to(root):
            raise ValueError(f"{member.path} lies outside the prefix")
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.link:
            path.symlink_to(member.link)
            continue
        with path.open("xb") as file:
            file.write(member.data)
        path.chmod(member.mode)


def relocated(data: bytes, placeholder: bytes, prefix: bytes, is_binary: bool) -> bytes:
    """In a binary, each C string keeps its length: it is padded with NULs."""
    if not is_binary:
        return data.replace(placeholder, prefix)
    if len(prefix) > len(placeholder):
        raise ValueError(f"the folder's path is longer than {len(placeholder)} bytes")

    def padded(string: re.Match[bytes]) -> bytes:
        return string[0].replace(placeholder, prefix).ljust(len(string[0]), b"\0")

    return re.sub(re.escape(placeholder) + rb"[^\0]*", padded, data)


def _contents(package: Path, prefix: str) -> Iterator[Member]:
    rows = json.loads((package / "info/paths.json").read_bytes())["paths"]
    for row in sorted(rows, key=lambda row: row["_path"]):
        path, source = row["_path"], package / row["_path"]
        if path.startswith("/") or ".." in path.split("/"):
            raise ValueError(f"{path} lies outside the prefix")
        if _LEFT_OUT.match(path):
            continue
        if source.is_symlink():
            yield Member(path, link=os.readlink(source))
        elif not source.is_dir():
            data = _read(source, package)
            if placeholder := row.get("prefix_placeholder"):
                is_binary = row.get("file_mode") == "binary"
                data = relocated(data, placeholder.encode(), os.fsencode(prefix), is_binary)
            yield Member(path, data, 0o755 if source.stat().st_mode & 0o100 else 0o644)


def _licences(package: Path) -> Iterator[Member]:
    name = json.loads((package / "info/index.json").read_bytes())["name"]
    folder = package / "info/licenses"
    for source in sorted(folder.rglob("*")):
        if source.is_file() and not source.is_symlink():
            yield Member(f"share/licenses/{name}/{source.relative_to(folder)}", _read(source, package))


def _read(source: Path, package: Path) -> bytes:
    if not source.resolve().is_relative_to(package.resolve()):
        raise ValueError(f"{source.name} lies outside its package")
    return source.read_bytes()
