"""What a package needs in order to be built, as compat/data/builds.toml or a profile's `[builds]` says."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from envbuild.base.errors import UsageError, suggest

DEFAULT_ASSET = (
    "v{version}/{module}-{version}+cu{cuda}torch{torch}cxx11abi{abi}-{python}-{python}-linux_{arch}.whl"
)
_FIELDS = r"\{(module|version|cuda|torch|abi|python|arch)\}"
_SERIES = r"\d+\.\d+"
_ROW = {
    "versions": r"\d[\w.]*",
    "torch": _SERIES,
    "cuda": r"\d{2,3}",
    "python": _SERIES,
    "arch": "x86_64|aarch64",
    "abi": "TRUE|FALSE",
}


@dataclass(frozen=True)
class Prebuilt:
    """Upstream has a wheel for each combination of these."""

    versions: tuple[str, ...]
    torch: tuple[str, ...]
    cuda: tuple[str, ...]
    """As in the wheels' names, such as 12 or 118. Each serves all of its major version."""
    python: tuple[str, ...]
    arch: tuple[str, ...] = ("x86_64",)
    abi: tuple[str, ...] = ("TRUE", "FALSE")


@dataclass(frozen=True)
class Recipe:
    requires: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    nvcc: bool | None = None
    """Whether it has CUDA code that must be compiled. None leaves that to its setup.py."""
    github: str = ""
    asset: str = DEFAULT_ASSET
    prebuilt: tuple[Prebuilt, ...] = ()

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> "Recipe":
        """From a valid table."""
        rows = tuple(Prebuilt(**_frozen(row)) for row in table.get("prebuilt", ()))
        return cls(**{**_frozen(table), "prebuilt": rows})


def _frozen(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in table.items()}


def read_github(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text, re.ASCII):
        raise UsageError(f"{text!r} is not a repository.", "Write it as OWNER/NAME.")
    return text


def read_asset(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*/\w[\w.+]*(-[\w.+]+){4}\.whl", re.sub(_FIELDS, "x", text), re.ASCII):
        raise UsageError(f"{text!r} is not a release's tag and a wheel's name.", f"Follow {DEFAULT_ASSET}")
    return text


def read_prebuilt(row: Mapping[str, Any]) -> Mapping[str, Any]:
    for key, values in row.items():
        if key not in _ROW:
            raise UsageError(f"unknown key {key!r} in prebuilt.", suggest(key, _ROW))
        is_list = isinstance(values, list) and all(isinstance(value, str) for value in values)
        if not (is_list and all(re.fullmatch(_ROW[key], value, re.ASCII) for value in values)):
            fix = 'Write lists, as in versions = ["1.0"], torch = ["2.8"], cuda = ["12"], python = ["3.12"].'
            raise UsageError(f"{values!r} is not a valid {key}.", fix)
    if missing := {"versions", "torch", "cuda", "python"} - row.keys():
        raise UsageError(f"prebuilt lacks {min(missing)}.", "Give versions, torch, cuda and python.")
    return row
