"""A bundle that has been checked, ready to install from."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.base.progress import Progress
from envbuild.environments.portable import manifest as contents
from envbuild.environments.portable import state
from envbuild.environments.portable.manifest import Manifest
from envbuild.environments.portable.recipe import Pin
from envbuild.environments.portable.wheelhouse import Wheelhouse, nearest


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    paths: dict[Pin, Path]

    @classmethod
    def open(cls, folder: Path, in_place: bool, progress: Progress) -> "Bundle":
        manifest = Manifest.read(folder)
        if in_place and manifest.recipe.platform is None:
            raise UsageError("This bundle holds a whole environment.", "Install it with --venv DIR.")
        if not in_place and manifest.recipe.platform is not None:
            raise UsageError("This bundle holds only additions to a platform.", "Install it with --here.")
        progress.note(f"Checking the files of {folder}")
        return cls(folder, manifest, manifest.verify(folder))

    def extras(self) -> state.Extras:
        with zipfile.ZipFile(self.folder / contents.LIBRARY) as library:
            names = [name for name in library.namelist() if name.startswith(contents.EXTRAS)]
            found = {name.removeprefix(contents.EXTRAS): library.read(name) for name in names}
        if outside := [name for name in found if name.startswith("/") or ".." in name.split("/")]:
            raise EnvbuildError(f"The bundle would write {outside[0]} outside the environment.")
        return found | {state.SUITE: (self.folder / contents.SUITE).read_bytes()}

    @contextmanager
    def wheelhouse(self, target: Path) -> Iterator[Wheelhouse]:
        """Unpacks on the target's disk, so that each file is written once and none to the bundle."""
        try:
            scratch = tempfile.TemporaryDirectory(prefix=".envbuild-", dir=nearest(target.parent))
        except OSError:
            scratch = tempfile.TemporaryDirectory(prefix="envbuild-")
        with scratch as folder, zipfile.ZipFile(self.paths[self.manifest.uv]) as wheel:
            uv = Path(folder, "uv-program")
            uv.write_bytes(wheel.read(next(name for name in wheel.namelist() if name.endswith("scripts/uv"))))
            uv.chmod(0o700)
            yield Wheelhouse(uv, Path(folder), self.paths)
