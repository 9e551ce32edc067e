"""Pipenv's Pipfile, and its Pipfile.lock, whose entries have the same form."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.markers import Marker, default_environment
from packaging.utils import canonicalize_name

from envbuild.base import tomlfile
from envbuild.base.text import read_text
from envbuild.resolve.projects import addresses
from envbuild.resolve.projects.declared import MAX_BYTES, MAX_LOCK_BYTES, Declared, Dependency
from envbuild.resolve.projects.lines import read_line

Table = dict[str, Any]
_SETTINGS = ("source", "requires", "scripts", "pipenv", "_meta")


def read(path: Path) -> Declared:
    declared = Declared(path, is_lock=path.suffix == ".lock")
    if declared.is_lock:
        data = json.loads(read_text(path, MAX_LOCK_BYTES))
        sources, requires = data["_meta"].get("sources", []), data["_meta"].get("requires", {})
    else:
        data = tomlfile.read(path, MAX_BYTES).data
        sources, requires = data.get("source", []), data.get("requires", {})
    if python := requires.get("python_full_version") or requires.get("python_version"):
        declared.made_with_python = f"=={python}.*"
    indexes = {source["name"]: source["url"] for source in sources if source["name"] != "pypi"}
    declared.indexes += [source["url"] for source in sources[:1] if source["name"] in indexes]
    for section in (name for name in data if name not in _SETTINGS):
        found = [_dependency(name, entry, indexes, path) for name, entry in data[section].items()]
        if section in ("packages", "default"):
            declared.dependencies = found
        else:
            declared.groups[
                "dev" if section in ("dev-packages", "develop") else canonicalize_name(section)
            ] = found
        declared.pins += found if declared.is_lock else []
    return declared


def _dependency(name: str, entry: str | Table, indexes: dict[str, str], path: Path) -> Dependency:
    entry = entry if isinstance(entry, dict) else {"version": entry}
    place = entry.get("path") or entry.get("file")
    if "git" in entry:
        place = addresses.git_url(entry["git"], entry.get("ref", ""), entry.get("subdirectory", ""))
    rest = f" @ {place}" if place else entry.get("version", "*").removeprefix("*")
    found = read_line(f"{name}[{','.join(entry.get('extras', []))}]{rest}", path.parent, str(path))
    for key in sorted(entry.keys() & default_environment().keys()):
        found = found.only_where(str(Marker(f"{key} {entry[key]}")))
    return replace(found.only_where(entry.get("markers", "")), index=indexes.get(entry.get("index", ""), ""))
