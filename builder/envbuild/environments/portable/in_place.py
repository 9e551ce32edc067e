"""Changing a platform's own packages so that every change can be taken back, even with no network.

The wheels are installed into a staging folder. Then the old files are moved aside and the new ones moved in,
following a journal. If the process is killed, the next run finds the journal and restores the old files.
"""

import csv
import errno
import glob
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from envbuild.base import files
from envbuild.base.errors import EnvbuildError
from envbuild.base.packages import is_torch_or_cuda
from envbuild.base.progress import Progress
from envbuild.environments.portable import state
from envbuild.environments.portable.recipe import Pin, Recipe
from envbuild.environments.portable.wheelhouse import Wheelhouse
from envbuild.host.python import HostPython, Installed

RESTART = "Restart any kernel that was running, so that it loads the new packages and the guards."


@dataclass
class Change:
    platform: HostPython
    progress: Progress
    moved: list[str] = field(default_factory=list)
    """One line for each package."""
    modules: set[str] = field(default_factory=set)
    """The top-level modules whose files were added or replaced."""
    is_kept: bool = False

    @property
    def _work(self) -> Path:
        return self.platform.site / ".envbuild-undo"

    def apply(
        self,
        recipe: Recipe,
        extras: state.Extras,
        house: Wheelhouse,
        warnings: Sequence[str],
        dry_run: bool = False,
    ) -> None:
        """Shows the plan, then carries it out."""
        installed = self.platform.installed()
        pins = [pin for pin in recipe.wheels if _version(installed.get(pin.name)) != pin.version]
        replaced = {pin.name: installed[pin.name] for pin in pins if pin.name in installed}
        for name, old in replaced.items():
            if is_torch_or_cuda(name) or not old.movable:
                raise EnvbuildError(
                    f"{name} {old.version} in {old.folder} would have to be replaced, and cannot be.",
                    "Use `envbuild install PROFILE --venv DIR`.",
                )
        self.moved = [f"{pin.name} {_version(installed.get(pin.name))} -> {pin.version}" for pin in pins]
        lines = [f"keep torch {_version(installed.get('torch'))}", *(self.moved or ["no package changes"])]
        self.progress.note("\n  ".join([f"Plan for {self.platform.executable}:", *lines, *warnings]))
        if dry_run:
            return
        house.gather(pins, self.platform.site)
        stage = self._work / "new"
        house.install(pins, self.platform.executable, "--prefix", stage)
        if (self.platform.prefix / state.LOCKED).exists():  # A venv of envbuild's stays isolated.
            extras = {
                name: data for name, data in extras.items() if name not in (state.SETTINGS, state.STARTUP)
            }
        state.write_extras(extras, stage, self.platform.python)
        state.record(stage / state.ADDED, recipe.wheels)
        old_files = [path for old in replaced.values() for path in self._files_of(old)]
        self._swap(old_files, dict(self._staged(stage)))

    def keep(self) -> None:
        self.is_kept = True

    def finish(self) -> None:
        """Takes back whatever was not kept, be it by this run or by one that was killed."""
        journal = self._work / "journal.json"
        if undone := journal.exists() and not self.is_kept:
            data = json.loads(journal.read_bytes())
            if data["format"] != state.FORMAT:
                raise EnvbuildError(f"Another release of envbuild left {journal}.", "Run that release again.")
            old, new = ([Path(path) for path in data[key]] for key in ("old", "new"))
            # What the suite compiled goes too: Python would import an empty folder as a package.
            for path in (*{*new} - {*old}, *{*_bytecode(new)} - {*old}):
                if not path.is_dir():
                    path.unlink(missing_ok=True)
            self._prune(new)
            for number, path in enumerate(old):
                if os.path.lexists(saved := self._work / "old" / str(number)):
                    _move(saved, path)
        journal.unlink(missing_ok=True)
        shutil.rmtree(self._work, ignore_errors=True)
        if undone:
            self.progress.note("The packages are back as they were before the install")

    def _files_of(self, old: Installed) -> list[Path]:
        """A copy in a later folder of the path stays where it is, hidden by the new one."""
        if old.folder.resolve() != self.platform.site.resolve():
            return []
        rows = csv.reader((old.distribution.read_text("RECORD") or "").splitlines())
        paths = [Path(os.path.normpath(self.platform.site / row[0])) for row in rows if row]
        infos = [
            path.parent
            for path in paths
            if path.name == "RECORD" and path.parent.parent == self.platform.site
        ]
        return [*paths, *(path for info in infos for path in info.rglob("*"))]

    def _staged(self, stage: Path) -> Iterator[tuple[Path, Path]]:
        """Each new file's place, and where it is now."""
        platform = self.platform
        homes = [(site, platform.site) for site in stage.glob("lib*/python*/*-packages")]
        homes += [(stage / "bin", platform.scripts), (stage, platform.prefix)]
        for path in sorted(stage.rglob("*")):
            if path.is_file() and path != stage / ".lock":
                root, home = next(pair for pair in homes if path.is_relative_to(pair[0]))
                yield home / path.relative_to(root), path

    def _swap(self, removed: Sequence[Path], added: dict[Path, Path]) -> None:
        going = set(removed)
        added = {to: new for to, new in added.items() if to in going or not files.holds(to, new.read_bytes())}
        touched = [*removed, *added]
        old = [path for path in dict.fromkeys([*touched, *_bytecode(touched)]) if path.is_file()]
        journal = {"format": state.FORMAT, "old": list(map(str, old)), "new": list(map(str, added))}
        files.write(self._work / "journal.json", json.dumps(journal).encode())
        for number, path in enumerate(old):
            _move(path, self._work / "old" / str(number))
        self._prune(old)
        for place in sorted(added, key=lambda place: place.suffix == ".pth"):
            _move(added[place], place)
        inside = [
            path.relative_to(self.platform.site) for path in touched if self.platform.site in path.parents
        ]
        self.modules = {path.parts[0].partition(".")[0] for path in inside if path.suffix in (".py", ".so")}

    def _prune(self, paths: Iterable[Path]) -> None:
        platform = self.platform
        folders = {folder for path in paths for folder in (path.parent / "__pycache__", *path.parents)}
        for folder in sorted(folders - {platform.site, platform.scripts, platform.prefix}, reverse=True):
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def changing(platform: HostPython, progress: Progress) -> Iterator[Change]:
    """Unless the block calls `keep`, the environment ends as it began."""
    platform.require_writable()
    with state.held(platform.site, progress):
        Change(platform, progress).finish()
        change = Change(platform, progress)
        try:
            yield change
        finally:
            change.finish()


def still_installed(platform: HostPython) -> dict[str, Pin]:
    """The wheels of earlier runs that nothing has replaced since."""
    installed, pins = platform.installed(), state.recorded(platform.prefix / state.ADDED)
    return {name: pin for name, pin in pins.items() if _version(installed.get(name)) == pin.version}


def _version(installed: Installed | None) -> str:
    return installed.version if installed else "(none)"


def _bytecode(paths: Iterable[Path]) -> list[Path]:
    modules = [path for path in paths if path.suffix == ".py"]
    return [
        pyc for path in modules for pyc in path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc")
    ]


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with files.replacing(target) as copy, source.open("rb") as original:
            shutil.copyfileobj(original, copy)
            os.fchmod(copy.fileno(), source.stat().st_mode)
        source.unlink()
