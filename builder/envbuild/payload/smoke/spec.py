"""What a profile expects of the environment, read from its JSON spec."""

from __future__ import annotations

import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DEFAULT_PATH = Path("/etc/envbuild/smoke.json")


class UsageError(Exception):
    """The call or the spec is wrong."""


@dataclass(frozen=True)
class Spec:
    """With no profile, the suite judges whatever is here."""

    profile: str | None = None
    gpu: str | None = None
    capability: str | None = None
    count: int = 1
    cuda: str | None = None
    cpu_vendor: str | None = None
    cpu_flags: tuple[str, ...] = ()
    packages: dict[str, str] = field(default_factory=dict)
    requires: tuple[str, ...] = ()  # The packages that the profile itself names
    imports: tuple[str, ...] = ()  # More modules that must import
    scripts: tuple[str, ...] = ()


def normalise(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()


def load(path: Path | None) -> Spec:
    """Without a path, that of the venv which runs the suite, and else that of the image."""
    usual = (Path(sys.prefix, *DEFAULT_PATH.parts[1:]), DEFAULT_PATH)
    path = path or next(filter(Path.exists, usual), None)
    if path is None:
        return Spec()
    try:
        return _parse(json.loads(path.read_text(encoding="utf-8")), path.absolute().parent)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot use the spec {path}: {error}") from error


def _parse(data: Any, folder: Path) -> Spec:
    if not isinstance(data, dict) or data.get("format") != 1:
        raise ValueError('expected an object with "format": 1')
    hardware = _value(data, "hardware", dict) or {}
    packages = _strings(data, "packages", dict)
    return Spec(
        profile=_value(data, "profile", str),
        gpu=_value(hardware, "gpu", str),
        capability=_value(hardware, "capability", str),
        count=max(1, _value(hardware, "count", int) or 1),
        cuda=_value(hardware, "cuda", str),
        cpu_vendor=_value(hardware, "cpu_vendor", str),
        cpu_flags=tuple(_strings(hardware, "cpu_flags", list)),
        packages={normalise(name): version for name, version in packages.items()},
        requires=tuple(map(normalise, _strings(data, "requires", list))),
        imports=tuple(_strings(data, "imports", list)),
        scripts=tuple(str(folder / script) for script in _strings(data, "scripts", list)),
    )


def _value(table: dict[str, Any], key: str, kind: type) -> Any:
    value = table.get(key)
    if value is not None and not isinstance(value, kind):
        raise ValueError(f"{key} must be of type {kind.__name__}, not {type(value).__name__}")
    return value


def _strings(table: dict[str, Any], key: str, kind: type) -> Any:
    value = _value(table, key, kind) or kind()
    items = value.values() if kind is dict else value
    if not all(isinstance(item, str) for item in items):
        raise ValueError(f"{key} must hold only strings")
    return value
