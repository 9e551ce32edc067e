"""What a lock records of a package that does not come as a wheel from an index."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Origin:
    name: str
    sha256: str

    SHAPES: ClassVar[dict[str, str]] = {}
