"""What to install, in the form that bundles and in-place locks store."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from envbuild.model.wheel import Wheel

_NAME = r"[a-z0-9][a-z0-9_.-]*"
_VERSION = r"v?[0-9][\w.+!-]*"


@dataclass(frozen=True)
class InstallSpec:
    profile: str
    python: str
    arch: str
    cuda: str | None
    wheels: tuple[Wheel, ...]
    settings: Mapping[str, Any]
    """The parts of the profile that the suite and the environment need."""
    platform: Mapping[str, str] | None = None
    """For an install in place: the versions that the wheels go on top of."""

    @property
    def packages(self) -> dict[str, str]:
        versions = dict(self.platform or {}) | {wheel.name: wheel.version for wheel in self.wheels}
        return dict(sorted(versions.items()))

    @property
    def install_option(self) -> str:
        return "--venv DIR" if self.platform is None else "--here"

    def to_data(self) -> dict[str, Any]:
        data = vars(self) | {"wheels": [vars(wheel) for wheel in self.wheels]}
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def parse(cls, data: Any) -> "InstallSpec":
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
                tuple(map(parse_wheel, data["wheels"])),
                {**data["settings"]},
                platform,
            )
        except KeyError as error:
            raise ValueError(f"{error} is missing") from None
        except (TypeError, AttributeError):
            raise ValueError("a value has the wrong type") from None


def parse_wheel(row: Any) -> Wheel:
    if type(row["size"]) is not int:
        raise ValueError(f"{row['size']!r} is not a size")
    return Wheel(
        _shaped(row["name"], _NAME),
        _shaped(row["version"], _VERSION),
        _shaped(row["file"], r"\w[\w.+!-]*\.whl"),
        row["size"],
        _shaped(row["sha256"], r"[0-9a-f]{64}"),
    )


def _shaped(value: object, pattern: str) -> str:
    """These values reach paths and uv's input, so each is held to its own alphabet."""
    if not isinstance(value, str) or not re.fullmatch(pattern, value, re.ASCII):
        raise ValueError(f"{value!r} is not valid there")
    return value
