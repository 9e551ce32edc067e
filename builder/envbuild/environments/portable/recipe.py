"""What to install, in the form that bundles and in-place locks store."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

_NAME = r"[a-z0-9][a-z0-9_.-]*"
_VERSION = r"v?[0-9][\w.+!-]*"


class Pin(NamedTuple):
    name: str
    version: str
    file: str
    size: int
    sha256: str

    @classmethod
    def parse(cls, row: Any) -> "Pin":
        if type(row["size"]) is not int:
            raise ValueError(f"{row['size']!r} is not a size")
        return cls(
            _shaped(row["name"], _NAME),
            _shaped(row["version"], _VERSION),
            _shaped(row["file"], r"\w[\w.+!-]*\.whl"),
            row["size"],
            _shaped(row["sha256"], r"[0-9a-f]{64}"),
        )


@dataclass(frozen=True)
class Recipe:
    profile: str
    python: str
    arch: str
    cuda: str | None
    wheels: tuple[Pin, ...]
    settings: Mapping[str, Any]
    """The parts of the profile that the suite and the environment need."""
    platform: Mapping[str, str] | None = None
    """For an install in place: the versions that the wheels go on top of."""

    @property
    def packages(self) -> dict[str, str]:
        return dict(
            sorted({**(self.platform or {}), **{pin.name: pin.version for pin in self.wheels}}.items())
        )

    def to_data(self) -> dict[str, Any]:
        data = vars(self) | {"wheels": [pin._asdict() for pin in self.wheels]}
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def parse(cls, data: Any) -> "Recipe":
        """Raises ValueError."""
        try:
            platform = data.get("platform")
            if platform is not None:
                platform = {_shaped(name, _NAME): _shaped(text, _VERSION) for name, text in platform.items()}
            return cls(
                _shaped(data["profile"], r"[a-z0-9_][a-z0-9_.-]*"),
                _shaped(data["python"], r"3\.\d+"),
                _shaped(data["arch"], r"\w+"),
                _shaped(data["cuda"], r"\d+\.\d+") if "cuda" in data else None,
                tuple(map(Pin.parse, data["wheels"])),
                {**data["settings"]},
                platform,
            )
        except KeyError as error:
            raise ValueError(f"{error} is missing") from None
        except (TypeError, AttributeError):
            raise ValueError("a value has the wrong type") from None


def _shaped(value: object, pattern: str) -> str:
    """These values reach paths and uv's input, so each is held to its own alphabet."""
    if not isinstance(value, str) or not re.fullmatch(pattern, value, re.ASCII):
        raise ValueError(f"{value!r} is not valid there")
    return value
