"""Reads the TOML tables beside this module, once each and only when asked."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from envbuild.base.errors import EnvbuildError

FORMAT = 1


@cache
def table(name: str) -> dict[str, Any]:
    path = Path(__file__).with_name("data") / f"{name}.toml"
    data = tomllib.loads(path.read_text(encoding="utf-8"))
    if data.get("format") != FORMAT:
        raise EnvbuildError(f"{path} is not in format {FORMAT}.", "Reinstall envbuild.")
    return data


@cache
def numbers(dotted: str) -> tuple[int, ...]:
    """'525.60.13' as (525, 60, 13)."""
    return tuple(int(part) for part in dotted.split("."))


def dotted(parts: tuple[int, ...]) -> str:
    return ".".join(map(str, parts))
