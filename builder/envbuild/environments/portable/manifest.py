"""A bundle's manifest, and checking every file against it."""

import hashlib
import json
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.environments.portable.recipe import Pin, Recipe

FORMAT = 1
MANIFEST = "bundle.json"
SCRIPT = "install.py"
LOCK = "lock.toml"
# Kaggle unpacks what it takes for an archive, so these two zip files have no such suffix.
LIBRARY = "envbuild-installer"
SUITE = "envbuild-smoke"
WHEELS = "wheels"
EXTRAS = "extras/"
"""Where the library keeps the files that go into the environment."""

_TEXT = (SCRIPT, LOCK)
_SMALL = (*_TEXT, LIBRARY, SUITE)
_MAX_BYTES = 32 << 20
_FIX = "Copy the bundle again, or make it anew with `envbuild bundle`. Nothing was changed."


def stored_name(pin: Pin) -> str:
    """Uploads drop or refuse other characters, such as the + of torch-2.13.0+cpu."""
    return re.sub(r"[^A-Za-z0-9._-]", "_", pin.file)


@dataclass(frozen=True)
class Manifest:
    recipe: Recipe
    uv: Pin
    hashes: Mapping[str, str]
    """Of the files that are not wheels."""

    @property
    def pins(self) -> tuple[Pin, ...]:
        return tuple(dict.fromkeys((*self.recipe.wheels, self.uv)))

    def dumps(self) -> bytes:
        return _sealed({"recipe": self.recipe.to_data(), "uv": self.uv._asdict(), "files": dict(self.hashes)})

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder.", "Give the folder that `envbuild bundle` wrote.")
        if not path.is_file():
            raise EnvbuildError(f"{folder} is not a whole bundle: {MANIFEST} is missing.", _FIX)
        try:
            data = json.loads(raw := _small_file(path))
            content = data["content"]
            if data["format"] != FORMAT:
                cause = f"{path} has format {data['format']!r}, and this envbuild reads {FORMAT}."
                raise EnvbuildError(cause, f"Run the bundle's own {SCRIPT}, or copy the bundle again.")
            if raw == _sealed(content):
                hashes = {name: content["files"][name] for name in _SMALL}
                return cls(Recipe.parse(content["recipe"]), Pin.parse(content["uv"]), hashes)
        except (ValueError, KeyError, TypeError, RecursionError):
            pass
        raise EnvbuildError(f"{path} has changed since the bundle was made.", _FIX)

    def verify(self, folder: Path) -> dict[Pin, Path]:
        """Where each wheel is. An upload may have put them in a deeper folder, or beside the manifest."""
        found = {path.name: path for place in ("", "*/*/", "*/") for path in folder.glob(f"{place}*.whl")}
        usual = {pin: folder / WHEELS / stored_name(pin) for pin in self.pins}
        wheels = {pin: path if path.exists() else found.get(path.name, path) for pin, path in usual.items()}
        wanted = {folder / name: sha256 for name, sha256 in self.hashes.items()}
        wanted |= {path: pin.sha256 for pin, path in wheels.items()}
        faults = [f"{path.relative_to(folder)} is missing" for path in wanted if not path.is_file()]
        if not faults:
            with ThreadPoolExecutor(4) as pool:
                changed = [
                    path
                    for path, got in zip(wanted, pool.map(_hash, wanted), strict=True)
                    if got != wanted[path]
                ]
            real = {path: f" ({pin.file})" for pin, path in wheels.items() if path.name != pin.file}
            faults = [f"{path.relative_to(folder)}{real.get(path, '')} has changed" for path in changed]
        if faults:
            raise EnvbuildError("\n  ".join([f"The bundle in {folder} is damaged:", *faults]), _FIX)
        return wheels


def _sealed(content: Any) -> bytes:
    """The manifest carries its own hash, so that damage to it is not blamed on a wheel."""
    sha256 = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    return json.dumps(
        {"format": FORMAT, "sha256": sha256, "content": content}, indent=1, sort_keys=True
    ).encode()


def _small_file(path: Path) -> bytes:
    """Git and editors on Windows change line ends and add a byte order mark, which alters nothing."""
    with path.open("rb") as file:
        return file.read(_MAX_BYTES).removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")


def _hash(path: Path) -> str:
    digest = hashlib.sha256()
    if path.name in _TEXT:
        digest.update(_small_file(path))
    else:
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()
