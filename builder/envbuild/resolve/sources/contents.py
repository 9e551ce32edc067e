"""What a source's archive says about itself, read without running any of it."""

import re
import tarfile
import tomllib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from envbuild.base.archives import files_in_tar
from envbuild.base.errors import EnvbuildError
from envbuild.resolve.sources.source import Source

_MAX_BYTES = 4 << 20
_DESCRIPTIONS = r"pyproject\.toml|setup\.py|PKG-INFO|(?:[^/]+/)?[^/]+\.egg-info/(?:PKG-INFO|requires\.txt)"
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, ValueError)


@dataclass(frozen=True)
class Contents:
    texts: Mapping[str, str]
    """The files that describe the package, by their path in its folder."""
    pyproject: Mapping[str, Any]
    has_history: bool = False

    @property
    def setup_py(self) -> str:
        return self.texts.get("setup.py", "")

    @property
    def build_system(self) -> Mapping[str, Any]:
        table = self.pyproject.get("build-system")
        return table if isinstance(table, dict) else {}


def contents_of(source: Source) -> Contents:
    folder = re.escape(f"{source.subdirectory}/") if source.subdirectory else ""
    wanted = re.compile(rf"(?:\./)?[^/]+/(?:{folder}({_DESCRIPTIONS})|(\.git/HEAD))")
    try:
        texts = {
            wanted.sub(r"\1\2", name): file.read(_MAX_BYTES).decode("utf-8-sig", errors="replace")
            for name, file in _members(source.fetch(), wanted)
        }
        contents = Contents(texts, tomllib.loads(texts.get("pyproject.toml", "")), ".git/HEAD" in texts)
    except _DAMAGE as error:
        raise EnvbuildError(f"{source.label} cannot be read: {error}.", "Pin another version.") from None
    if not texts.keys() & {"pyproject.toml", "setup.py"}:
        fix = "If the package is in a folder there, end its address with #subdirectory=FOLDER."
        raise EnvbuildError(f"{source.label} has no pyproject.toml and no setup.py.", fix)
    return contents


def wheel_metadata(path: Path, label: str) -> str:
    try:
        for _, file in _members(path, re.compile(r"[^/]+\.dist-info/METADATA")):
            return file.read(_MAX_BYTES).decode(errors="replace")
    except _DAMAGE:
        pass
    raise EnvbuildError(f"{label} is not a wheel.", "Check its address. A login page may be in the way.")


def _members(path: Path, wanted: re.Pattern[str]) -> Iterator[tuple[str, IO[bytes]]]:
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if is_zip:
            archive = zipfile.ZipFile(file)
            yield from ((name, archive.open(name)) for name in filter(wanted.fullmatch, archive.namelist()))
        else:
            yield from files_in_tar(file, wanted.fullmatch)
