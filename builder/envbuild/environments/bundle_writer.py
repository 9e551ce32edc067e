"""Writing a bundle. Nothing here runs a wheel or makes a link, so any system can do it."""

import hashlib
import io
import shutil
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from string import Template

from envbuild.base import files
from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.environments.portable import manifest as contents
from envbuild.environments.portable import state
from envbuild.environments.portable.manifest import Manifest, stored_name
from envbuild.environments.portable.recipe import Pin, Recipe

PORTABLE = (
    *(f"base/{name}.py" for name in ("errors", "files", "packages", "progress", "uv")),
    *("environments/portable/*.py", "host/python.py", "model/wheel.py", "reports/model.py"),
    *("runtime/job.py", "runtime/process.py", "runtime/suite.py"),
)
"""The installer's modules. They may import only each other and the standard library."""

_SOURCES = Path(__file__).parents[1]


def require_free(folder: Path) -> None:
    """The folder may hold an earlier bundle, or the start of one."""
    if folder.is_file():
        raise UsageError(f"{folder} is a file.", "Give a new folder for the bundle.")
    names = {path.name for path in folder.glob("[!.]*")} - {contents.WHEELS, "dataset-metadata.json"}
    is_ours = contents.LIBRARY in names
    if names and not is_ours:
        raise UsageError(f"{folder} has files, and is not a bundle.", "Give a new or empty folder.")


def write(
    folder: Path, recipe: Recipe, uv: Pin, paths: Mapping[Pin, Path], extras: state.Extras, lock_text: str
) -> None:
    """Replaces an earlier bundle's files, and leaves any others."""
    library = _library({name: data for name, data in extras.items() if name != state.SUITE})
    script = Template((_SOURCES / "environments/install.py.txt").read_text(encoding="utf-8")).substitute(
        python=recipe.python,
        usage="--venv DIR" if recipe.platform is None else "--here",
        library=contents.LIBRARY,
        sha256=hashlib.sha256(library).hexdigest(),
    )
    small = {
        contents.LIBRARY: library,
        contents.SUITE: extras[state.SUITE],
        contents.LOCK: lock_text.encode(),
        contents.SCRIPT: script.encode(),
    }
    manifest = Manifest(recipe, uv, {name: hashlib.sha256(data).hexdigest() for name, data in small.items()})
    stale: set[str] = set()
    with suppress(EnvbuildError):
        stale = {*map(stored_name, Manifest.read(folder).pins)} - {*map(stored_name, manifest.pins)}
    for draft in (folder / contents.WHEELS).glob(".*.whl.*.tmp"):  # Of a run that was killed
        draft.unlink()
    for pin in manifest.pins:
        # A copy, since a link would let a change to the bundle reach the cache.
        with (
            paths[pin].open("rb") as wheel,
            files.replacing(folder / contents.WHEELS / stored_name(pin)) as copy,
        ):
            shutil.copyfileobj(wheel, copy, files.CHUNK)
    for name, data in {**small, contents.MANIFEST: manifest.dumps()}.items():
        files.write(folder / name, data)
    for name in stale:
        (folder / contents.WHEELS / name).unlink(missing_ok=True)


def _library(extras: state.Extras) -> bytes:
    members = {
        f"envbuild/{package}__init__.py": b""
        for package in ("", "base/", "environments/", "host/", "model/", "reports/", "runtime/")
    }
    for path in (path for pattern in PORTABLE for path in _SOURCES.glob(pattern)):
        members[f"envbuild/{path.relative_to(_SOURCES).as_posix()}"] = path.read_bytes()
    members |= {contents.EXTRAS + name: data for name, data in extras.items()}
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name in sorted(members):
            member = zipfile.ZipInfo(name)
            member.create_system = 3  # Unix, so that every system writes the same bytes
            archive.writestr(member, members[name])
    return output.getvalue()
