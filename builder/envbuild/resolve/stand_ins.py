"""Wheels that hold only a source's metadata, so that uv can resolve with it before anything is built."""

import io
import zipfile
from dataclasses import replace
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from envbuild.base import files
from envbuild.compat.wheel_tags import Interpreter
from envbuild.net.packages.fetcher import Fetcher
from envbuild.resolve.resolution import STAND_IN
from envbuild.resolve.sources import Metadata, Source

_FORMAT = 1


class StandIns:
    """Those of an index's sdists are kept in the cache, so that the next lock needs one run of uv."""

    def __init__(self, fetcher: Fetcher, python: Interpreter) -> None:
        settings = fetcher.settings
        key = files.fingerprint(_FORMAT, python.series, python.arch, settings.find_links, settings.indexes)
        self._kept = fetcher.cache.entry("sources", key)
        self._direct = fetcher.cache.scratch()
        self.folder = fetcher.cache.scratch()
        """What this run shows uv."""
        for path in self._kept.glob("*.whl"):
            (self.folder / path.name).symlink_to(path)

    def has(self, source: Source, version: str) -> bool:
        return (self.folder / _file(source, version)).exists()

    def add(self, source: Source, metadata: Metadata) -> None:
        self.drop(source.name, metadata.version)
        path = _write(self._kept, source, metadata)
        (self.folder / path.name).symlink_to(path)

    def drop(self, name: str, version: str) -> bool:
        """Whether there was one."""
        release = (name, Version(version))
        found = [path for path in self.folder.iterdir() if parse_wheel_filename(path.name)[:2] == release]
        for path in found:
            path.unlink()
        return bool(found)

    def direct(self, source: Source, metadata: Metadata) -> str:
        """A constraint by which uv takes this source, and no index's release of that name."""
        return f"{source.name} @ {_write(self._direct, source, metadata).as_uri()}"


def _stem(source: Source, version: str) -> str:
    return f"{source.name.replace('-', '_')}-{Version(version)}"


def _file(source: Source, version: str) -> str:
    return f"{_stem(source, version)}-{STAND_IN}{source.pin[:16]}-py3-none-any.whl"


def _write(folder: Path, source: Source, metadata: Metadata) -> Path:
    text = replace(metadata, name=source.name).dumps()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as wheel:
        wheel.writestr(f"{_stem(source, metadata.version)}.dist-info/METADATA", text)
    path = folder / _file(source, metadata.version)
    files.write(path, content.getvalue())
    return path
