"""poetry.lock."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from poetry.core.constraints.version import parse_constraint
from poetry.core.version.markers import parse_marker

from envbuild.base import tomlfile
from envbuild.base.packages import requirement_name
from envbuild.resolve.projects import addresses
from envbuild.resolve.projects.declared import MAX_LOCK_BYTES, Declared, Dependency
from envbuild.resolve.projects.readers.poetry_tables import specifier


def read(path: Path) -> Declared:
    data = tomlfile.read(path, MAX_LOCK_BYTES).data
    python = specifier(parse_constraint(data.get("metadata", {}).get("python-versions", "*")))
    declared = Declared(path, is_lock=True, requires_python=python)
    extras = {
        canonicalize_name(extra): {canonicalize_name(requirement_name(line)) for line in lines}
        for extra, lines in data.get("extras", {}).items()
    }
    for package in data.get("package", []):
        pin = _pin(package, path)
        declared.pins.append(pin)
        groups = package.get("groups", [package.get("category", "main")])
        if "main" not in groups:
            for group in groups:
                declared.groups.setdefault(canonicalize_name(group), []).append(pin)
        elif not package.get("optional"):
            declared.dependencies.append(pin)
        for extra in (extra for extra, names in extras.items() if pin.name in names):
            declared.extras.setdefault(extra, []).append(pin)
    return declared


def _pin(package: dict[str, Any], path: Path) -> Dependency:
    marker = package.get("markers", "")
    if isinstance(marker, dict):  # One for each group.
        marker = marker.get("main", "")
    if "extra" in marker:
        marker = str(parse_marker(marker).without_extras())
    pin = Dependency(canonicalize_name(package["name"]), marker=marker, where=str(path))
    source = package.get("source", {})
    kind, subdirectory = source.get("type"), source.get("subdirectory", "")
    if kind == "git":
        return replace(pin, url=addresses.git_url(source["url"], source["resolved_reference"], subdirectory))
    if kind == "url":
        return replace(pin, url=addresses.with_subdirectory(source["url"], subdirectory))
    if kind in ("directory", "file"):
        return replace(pin, path=path.parent / source["url"])
    return replace(pin, versions=f"=={package['version']}")
