"""Finding a profile, and merging it with the profiles it extends."""

import os
import re
from pathlib import Path

from envbuild.base import locations, tomlfile
from envbuild.base.errors import UsageError, suggest
from envbuild.base.tomlfile import TomlFile
from envbuild.compat.platforms import PYTHONS
from envbuild.model.profile.fields import Settings, read_settings
from envbuild.model.profile.model import Direct, Hardware, LocalWheel, Profile

_MAX_BYTES = 256 * 1024
_MAX_EXTENDS = 16
_LOCAL = Path("profiles")


def available() -> dict[str, Path]:
    """Every profile that has a name here. A leading underscore marks a file that is only extended."""
    found = _in(locations.shipped("profiles")) | _in(_LOCAL)
    return {name: path for name, path in sorted(found.items()) if not name.startswith("_")}


def load(name_or_path: str | os.PathLike[str]) -> Profile:
    """The profile `./profiles/NAME.toml`, else the built-in one of that name, or the file at a path."""
    text = os.fspath(name_or_path).strip()
    path = Path(text).expanduser() if _is_path(text) else _by_name(text, [_LOCAL])
    if path is None:
        raise UsageError(f"There is no profile named {text!r}.", suggest(text, available()))

    chain = _chain(path)
    merged: Settings = {}
    for _, settings in reversed(chain):
        for key, value in settings.items():
            merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value

    hardware = merged.get("hardware", {})
    for key in ("count", "cuda", "driver"):
        if key in hardware and "gpu" not in hardware:
            file = next(file for file, settings in chain if key in settings.get("hardware", {}))
            fix = f'Add a gpu, such as gpu = "T4", or remove {key} for a CPU profile.'
            raise file.error(f"{key} needs a gpu.", fix, "hardware", key)
    if merged.get("base") and merged.get("apt"):
        fix = "Install those packages in the base image, or leave out base."
        raise _source("apt", chain).error("apt cannot add to a base of your own.", fix, "apt")
    python = merged.get("python", Profile.python)
    if not merged.get("base") and python not in PYTHONS:
        fix = f'Use one of {", ".join(PYTHONS)}, or name an image that has it: base = "python:{python}".'
        raise _source("python", chain).error(f"envbuild's own base has no Python {python}.", fix, "python")
    packages = [item for items in merged.get("packages", {}).values() for item in items]
    imports = merged.get("imports", {})
    return Profile(
        name=_name_of(path),
        path=path,
        description=merged.get("description", ""),
        python=python,
        packages=tuple(sorted(item if isinstance(item, str) else item.requirement for item in packages)),
        wheels=tuple(sorted((item for item in packages if isinstance(item, LocalWheel)), key=str)),
        direct=tuple(sorted((item for item in packages if isinstance(item, Direct)), key=_order)),
        builds=merged.get("builds", {}),
        constraints=tuple(sorted(line for lines in merged.get("constraints", {}).values() for line in lines)),
        imports=tuple(sorted(item for item in imports if isinstance(item, str))),
        own_code=tuple(sorted(item for item in imports if isinstance(item, Path))),
        base=merged.get("base"),
        pytorch_index=merged.get("pytorch-index", False),
        apt=tuple(sorted(merged.get("apt", ()))),
        hardware=Hardware(**hardware),
        env=merged.get("env", {}),
        checks=merged.get("checks", {}),
        rules=tuple(merged.get("rules", {}).values()),
        waive=merged.get("waive", {}),
    )


def _order(item: Direct) -> tuple[str, str]:
    return item.requirement, item.address.url


def _chain(path: Path) -> list[tuple[TomlFile, Settings]]:
    """The profile, then its parent, and so on."""
    chain: list[tuple[TomlFile, Settings]] = []
    while True:
        file = tomlfile.read(path, _MAX_BYTES)
        settings = read_settings(file)
        chain.append((file, settings))
        parent = settings.get("extends")
        if not parent:
            return chain
        # A file may extend the built-in profile whose name it takes.
        built_in = path.parent == locations.shipped("profiles")
        folders = [] if built_in else [path.parent, _LOCAL]
        found = path.parent / parent if _is_path(parent) else _by_name(parent, folders, skip=path)
        if found is None or not found.is_file():
            raise file.error(f"there is no profile {parent!r}.", suggest(parent, available()), "extends")
        if any(found.samefile(seen.path) for seen, _ in chain):
            raise file.error(f"extending {parent!r} goes in a circle.", "Remove one extends.", "extends")
        if len(chain) > _MAX_EXTENDS:
            raise file.error(f"more than {_MAX_EXTENDS} levels of extends.", "Merge some.", "extends")
        path = found


def _source(key: str, chain: list[tuple[TomlFile, Settings]]) -> TomlFile:
    return next(file for file, settings in chain if settings.get(key))


def _is_path(text: str) -> bool:
    return text.lower().endswith(".toml") or "/" in text or os.sep in text


def _by_name(name: str, folders: list[Path], skip: Path | None = None) -> Path | None:
    for folder in (*folders, locations.shipped("profiles")):
        path = _in(folder).get(_name_of(Path(f"{name}.toml")))
        if path and not (skip and path.samefile(skip)):
            return path
    return None


def _in(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*.[tT][oO][mM][lL]")):
        other = found.setdefault(_name_of(path), path)
        if other != path:
            raise UsageError(f"{other} and {path} give the same profile name.", "Rename one of them.")
    return found


def _name_of(path: Path) -> str:
    """The file's stem, reduced to what a folder name and an image tag both allow."""
    return re.sub(r"[^a-z0-9_.]+", "-", path.stem.lower()).strip("-.")[:100] or "profile"
