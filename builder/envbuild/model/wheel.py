"""A locked wheel, as locks, bundles and venvs record it."""

from dataclasses import dataclass

from envbuild.base.packages import build_label


@dataclass(frozen=True, order=True)
class Wheel:
    name: str
    version: str
    file: str
    size: int
    sha256: str

    @property
    def torch_build(self) -> str | None:
        return build_label(self.version)
