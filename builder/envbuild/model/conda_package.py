"""A package of conda-forge, as a lock names it."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class CondaPackage:
    name: str
    version: str
    path: str
    """From the root of the channel."""
    size: int
    sha256: str

    SHAPES: ClassVar[dict[str, str]] = {
        "name": r"[a-z0-9_][a-z0-9_+.-]*",
        "version": r"\w[\w.+!]*",
        "path": r"[a-z][a-z0-9-]*/\w[\w.+!-]*\.(conda|tar\.bz2)",
    }

    @property
    def file(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def subdir(self) -> str:
        return self.path.partition("/")[0]

    @property
    def build(self) -> str:
        return self.file.removesuffix(".conda").removesuffix(".tar.bz2").rpartition("-")[2]
