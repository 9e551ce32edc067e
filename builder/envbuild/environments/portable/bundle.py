"""Reading a bundle, with every file checked against its manifest."""

import hashlib
import json
import re
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.base.files import sha256_of
from envbuild.base.progress import Progress
from envbuild.environments.portable import state
from envbuild.environments.portable.install_spec import InstallSpec, parse_wheel
from envbuild.environments.portable.wheelhouse import InstallSource, Wheelhouse, nearest
from envbuild.model.wheel import Wheel

FORMAT = 1
MANIFEST = "bundle.json"
SCRIPT = "install.py"
LOCK = "lock.toml"
# Kaggle unpacks what it takes for an archive, so these two zip files have no such suffix.
LIBRARY = "envbuild-installer"
SUITE = "envbuild-smoke"
WHEELS = "wheels"
SUPPORT = "extras/"
"""Where the library keeps the support files."""

_TEXT = (SCRIPT, LOCK)
_MAX_BYTES = 32 << 20
_FIX = "Copy the bundle again, or make it anew with `envbuild bundle`. Nothing was changed."


@dataclass(frozen=True)
class Manifest:
    spec: InstallSpec
    uv: Wheel
    hashes: Mapping[str, str]
    """Of the files that are not wheels."""

    @property
    def wheels(self) -> dict[Wheel, str]:
        """With their stored names. Uploads drop or refuse other characters, such as the + of 2.13.0+cpu."""
        return {wheel: re.sub(r"[^A-Za-z0-9._-]", "_", wheel.file) for wheel in (*self.spec.wheels, self.uv)}

    @property
    def size(self) -> int:
        return sum(wheel.size for wheel in self.wheels)

    def dumps(self) -> bytes:
        return _sealed({"recipe": self.spec.to_data(), "uv": vars(self.uv), "files": dict(self.hashes)})

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder.", "Give the folder that `envbuild bundle` wrote.")
        if not path.is_file():
            raise EnvbuildError(f"{folder} is not a whole bundle: {MANIFEST} is missing.", _FIX)
        text = _read_text_file(path)
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            data = json.loads(text)
            content = data["content"]
            if data["format"] != FORMAT:
                cause = f"{path} has format {data['format']!r}, and this envbuild reads {FORMAT}."
                raise EnvbuildError(cause, f"Run the bundle's own {SCRIPT}, or copy the bundle again.")
            if text == _sealed(content):
                hashes = {name: content["files"][name] for name in (*_TEXT, LIBRARY, SUITE)}
                return cls(InstallSpec.parse(content["recipe"]), parse_wheel(content["uv"]), hashes)
        raise EnvbuildError(f"{path} has changed since the bundle was made.", _FIX)

    def verify(self, folder: Path) -> dict[Wheel, Path]:
        """Where each wheel is. An upload may have put them in a deeper folder, or beside the manifest."""
        found = {path.name: path for place in ("", "*/*/", "*/") for path in folder.glob(f"{place}*.whl")}
        paths = {}
        for wheel, name in self.wheels.items():
            usual = folder / WHEELS / name
            paths[wheel] = usual if usual.exists() else found.get(name, usual)
        wanted = {folder / name: sha256 for name, sha256 in self.hashes.items()}
        wanted |= {path: wheel.sha256 for wheel, path in paths.items()}
        faults = [f"{path.relative_to(folder)} is missing" for path in wanted if not path.is_file()]
        if not faults:
            with ThreadPoolExecutor(4) as pool:
                actual = dict(zip(wanted, pool.map(_hash, wanted), strict=True))
            changed = [path for path in wanted if actual[path] != wanted[path]]
            real = {path: f" ({wheel.file})" for wheel, path in paths.items() if path.name != wheel.file}
            faults = [f"{path.relative_to(folder)}{real.get(path, '')} has changed" for path in changed]
        if faults:
            raise EnvbuildError("\n  ".join([f"The bundle in {folder} is damaged:", *faults]), _FIX)
        return paths


def open_bundle(folder: Path, in_place: bool, progress: Progress) -> InstallSource:
    manifest = Manifest.read(folder)
    if in_place and manifest.spec.platform is None:
        raise UsageError("This bundle holds a whole environment.", "Install it with --venv DIR.")
    if not in_place and manifest.spec.platform is not None:
        raise UsageError("This bundle holds only additions to a platform.", "Install it with --here.")
    progress.note(f"Checking the files of {folder}")
    paths = manifest.verify(folder)
    return InstallSource(manifest.spec, _support_files(folder), partial(_wheelhouse, paths, manifest.uv))


def _support_files(folder: Path) -> state.SupportFiles:
    with zipfile.ZipFile(folder / LIBRARY) as library:
        names = [name for name in library.namelist() if name.startswith(SUPPORT)]
        found = {name.removeprefix(SUPPORT): library.read(name) for name in names}
    for name in found:
        if name.startswith("/") or ".." in name.split("/"):
            raise EnvbuildError(f"The bundle would write {name} outside the environment.")
    return found | {state.SUITE: (folder / SUITE).read_bytes()}


@contextmanager
def _wheelhouse(paths: Mapping[Wheel, Path], uv: Wheel, target: Path) -> Iterator[Wheelhouse]:
    """Unpacks on the target's disk, so that each file is written once and none to the bundle."""
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".envbuild-", dir=nearest(target.parent))
    except OSError:
        scratch = tempfile.TemporaryDirectory(prefix="envbuild-")
    with scratch as folder, zipfile.ZipFile(paths[uv]) as wheel:
        member = next(name for name in wheel.namelist() if name.endswith("scripts/uv"))
        program = Path(folder, "uv-program")
        program.write_bytes(wheel.read(member))
        program.chmod(0o700)
        yield Wheelhouse(Path(folder), paths, uv=program)


def _sealed(content: Any) -> bytes:
    """The manifest carries its own hash, so that damage to it is not blamed on a wheel."""
    sha256 = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    document = {"format": FORMAT, "sha256": sha256, "content": content}
    return json.dumps(document, indent=1, sort_keys=True).encode()


def _read_text_file(path: Path) -> bytes:
    """Git and editors on Windows change line ends and add a byte order mark, which alters nothing."""
    with path.open("rb") as file:
        return file.read(_MAX_BYTES).removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")


def _hash(path: Path) -> str:
    if path.name in _TEXT:
        return hashlib.sha256(_read_text_file(path)).hexdigest()
    return sha256_of(path)
