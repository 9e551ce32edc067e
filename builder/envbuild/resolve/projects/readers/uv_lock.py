"""uv.lock."""

from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from envbuild.base import tomlfile
from envbuild.resolve.projects import addresses
from envbuild.resolve.projects.declared import MAX_LOCK_BYTES, Declared, Dependency

Table = dict[str, Any]


def read(path: Path) -> Declared:
    data = tomlfile.read(path, MAX_LOCK_BYTES).data
    declared = Declared(path, is_lock=True, requires_python=data.get("requires-python", ""))
    declared.overridden = {each["name"] for each in data.get("manifest", {}).get("overrides", [])}
    roots = []
    for package in data.get("package", []):
        source = package["source"]
        if "." in (source.get("editable"), source.get("virtual")):
            roots.append(package)
        else:
            declared.pins.append(_pin(package, path))
    addressed = {pin.name: pin for pin in declared.pins if pin.has_address}

    def direct(entries: list[Table]) -> list[Dependency]:
        found = [_direct(entry, path) for entry in entries]
        return [each.taken_from(addressed[each.name]) if each.name in addressed else each for each in found]

    for root in roots:
        declared.name = root["name"]
        declared.dependencies = direct(root.get("dependencies", []))
        declared.extras = {name: direct(each) for name, each in root.get("optional-dependencies", {}).items()}
        declared.groups = {name: direct(each) for name, each in root.get("dev-dependencies", {}).items()}
    if not roots:
        declared.dependencies = list(declared.pins)
    return declared


def _direct(entry: Table, path: Path) -> Dependency:
    extras = frozenset(entry.get("extra", []))
    found = Dependency(entry["name"], extras=extras, marker=entry.get("marker", ""), where=str(path))
    # The version is given only where the lock has several.
    return replace(found, versions=f"=={entry['version']}") if "version" in entry else found


def _pin(package: Table, path: Path) -> Dependency:
    source = package["source"]
    marker = " or ".join(f"({each})" for each in package.get("resolution-markers", []))
    pin = Dependency(package["name"], marker=marker, where=str(path))
    if "registry" in source:
        return replace(pin, versions=f"=={package['version']}")
    if "git" in source:
        address, _, commit = source["git"].partition("#")
        repository, _, query = address.partition("?")
        subdirectory = parse_qs(query).get("subdirectory", [""])[0]
        return replace(pin, url=addresses.git_url(repository, commit, subdirectory))
    if "url" in source:
        return replace(pin, url=addresses.with_subdirectory(source["url"], source.get("subdirectory", "")))
    place = source.get("path") or source.get("directory") or source.get("editable") or source["virtual"]
    return replace(pin, path=path.parent / place)
