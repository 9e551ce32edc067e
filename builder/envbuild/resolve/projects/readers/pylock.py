"""pylock.toml, the standard lock file."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from envbuild.base import tomlfile
from envbuild.resolve.projects import addresses
from envbuild.resolve.projects.declared import MAX_LOCK_BYTES, Declared, Dependency

_CHOICE = re.compile(r"""["']([^"']+)["']\s+in\s+(extras|dependency_groups)""")
_ALWAYS = 'os_name != ""'


def read(path: Path) -> Declared:
    data = tomlfile.read(path, MAX_LOCK_BYTES).data
    declared = Declared(path, is_lock=True, requires_python=data.get("requires-python", ""))
    defaults = {(group, "dependency_groups") for group in data.get("default-groups", [])}
    for package in data.get("packages", []):
        marker = package.get("marker", "")
        choices = set(_CHOICE.findall(marker))
        pin = _pin(package, path).only_where(_CHOICE.sub(_ALWAYS, marker))
        declared.pins.append(pin)
        if not choices or choices & defaults:
            declared.dependencies.append(pin)
        for name, kind in sorted(choices - defaults):
            table = declared.extras if kind == "extras" else declared.groups
            table.setdefault(canonicalize_name(name), []).append(pin)
    return declared


def _pin(package: dict[str, Any], path: Path) -> Dependency:
    pin = Dependency(canonicalize_name(package["name"]), where=str(path))
    source = package.get("vcs") or package.get("archive") or package.get("directory")
    if source is None:
        return replace(pin, versions=f"=={package['version']}" if "version" in package else "")
    subdirectory = source.get("subdirectory", "")
    if "vcs" in package:
        repository = source.get("url") or (path.parent / source["path"]).resolve().as_uri()
        url = addresses.git_url(repository, source["commit-id"], subdirectory)
        return replace(pin, url=url.replace("git", source["type"], 1))
    if "url" in source:
        return replace(pin, url=addresses.with_subdirectory(source["url"], subdirectory))
    return replace(pin, path=path.parent / source["path"] / subdirectory)
