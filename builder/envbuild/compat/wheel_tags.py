"""Which wheels an image's Python can install, and which of them it prefers."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import parse_wheel_filename

_MANYLINUX_IN_UV = (17, 28, *range(31, 41))
_LEGACY = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}

_tags_of = lru_cache(4096)(tags.parse_tag)


@dataclass(frozen=True)
class Interpreter:
    version: str
    """In full, such as 3.11.2."""
    arch: str
    glibc: str

    @property
    def series(self) -> str:
        return ".".join(self.version.split(".")[:2])

    @property
    def uv_platform(self) -> str:
        known = max(minor for minor in _MANYLINUX_IN_UV if minor <= max(self._glibc_minor, 17))
        return f"{self.arch}-manylinux_2_{known}"

    def meets(self, requires_python: str) -> bool:
        """As for uv, only a lower bound counts."""
        return _meets(self.version, requires_python)

    def installs(self, wheel: str) -> bool:
        return not self._ranks.keys().isdisjoint(_tags_of("-".join(wheel[:-4].split("-")[-3:])))

    def order(self, wheel: str) -> tuple[Any, ...]:
        """Sorts better wheels later, and is empty for one that cannot be installed."""
        _, _, build, file_tags = parse_wheel_filename(wheel)
        ranks = [self._ranks[tag] for tag in file_tags if tag in self._ranks]
        return (-min(ranks), build, wheel) if ranks else ()

    @property
    def _glibc_minor(self) -> int:
        return int(self.glibc.split(".")[1])

    @cached_property
    def _ranks(self) -> dict[tags.Tag, int]:
        platforms = []
        for minor in range(self._glibc_minor, 4, -1):
            platforms.append(f"manylinux_2_{minor}_{self.arch}")
            if minor in _LEGACY:
                platforms.append(f"{_LEGACY[minor]}_{self.arch}")
        platforms.append(f"linux_{self.arch}")
        version = tuple(map(int, self.series.split(".")))
        abi = f"cp{self.series.replace('.', '')}"
        best_first = [
            *tags.cpython_tags(version, [abi], platforms),
            *tags.compatible_tags(version, abi, platforms),
        ]
        return {tag: rank for rank, tag in enumerate(best_first)}


@lru_cache(1024)
def _meets(version: str, requires_python: str) -> bool:
    try:
        clauses = SpecifierSet(requires_python)
    except InvalidSpecifier:
        return True
    floors = [each for each in clauses if each.operator in (">=", ">", "~=", "==")]
    return all(SpecifierSet(f">={each.version.removesuffix('.*')}").contains(version) for each in floors)
