"""The interface of a layer that is yet to be made."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from envbuild.model.lock import LockedFile

if TYPE_CHECKING:
    from envbuild.image.native.tools import Tools
    from envbuild.oci.writer import LayerWriter

FORMAT = 1
"""Raise this when the same inputs give other bytes. A test with golden digests tells when that is."""

# Format 1 stands for this value in the keys of users' caches, tags and image records.
FORMAT_KEY = (
    "sha256:cf7bad1261aa5676a898f75dde144c3fee544f0fbdde8d3433352dde4b52f405" if FORMAT == 1 else FORMAT
)


@dataclass(frozen=True)
class LayerSource(ABC):
    name: str
    key: str
    """A hash of FORMAT_KEY and of every input that decides the layer's bytes."""
    downloads: Sequence[LockedFile]

    is_system: ClassVar[bool] = False
    """Other layers need its files, so it is made first and is always unpacked."""

    @property
    def download_bytes(self) -> int:
        return sum(file.size for file in self.downloads)

    @abstractmethod
    def write(self, writer: "LayerWriter", tools: "Tools") -> None:
        """Streams the files to the writer. Only a layer that the cache lacks is written."""
