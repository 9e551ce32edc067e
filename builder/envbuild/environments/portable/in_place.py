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
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from envbuild.base import files
from envbuild.base.errors import EnvbuildError
from envbuild.base.packages import is_torch_or_cuda
from envbuild.base.progress import Progress
from envbuild.environments.portable import state
from envbuild.environments.portable.install_spec import InstallSpec
from envbuild.environments.portable.wheelhouse import InstallSource
from envbuild.host.python import HostPython, Installed
from envbuild.reports.model import Report

RESTART = "Restart any kernel that was running, so that it loads the new packages and the guards."


class Change:
    def __init__(self, host: HostPython, progress: Progress) -> None:
        self.host = host
        self.modules: set[str] = set()
        """The top-level modules whose files were added or replaced."""
        self.is_kept = False
        self._progress = progress
        self._work = host.site / ".envbuild-undo"
        self.journal = self._work / "journal.json"

    def apply(self, source: InstallSource, warnings: Sequence[str], dry_run: bool = False) -> list[str]:
        """Shows the plan, then carries it out. Returns one line for each package that moves."""
        installed = self.host.installed()
        wheels = [wheel for wheel in source.spec.wheels if _version(installed, wheel.name) != wheel.version]
        replaced = {wheel.name: installed[wheel.name] for wheel in wheels if wheel.name in installed}
        for name, old in replaced.items():
            if is_torch_or_cuda(name) or not old.movable:
                raise EnvbuildError(
                    f"{name} {old.version} in {old.folder} would have to be replaced, and cannot be.",
                    "Use `envbuild install PROFILE --venv DIR`.",
                )
        moved = [f"{wheel.name} {_version(installed, wheel.name)} -> {wheel.version}" for wheel in wheels]
        lines = [f"keep torch {_version(installed, 'torch')}", *(moved or ["no package changes"])]
        self._progress.note("\n  ".join([f"Plan for {self.host.executable}:", *lines, *warnings]))
        if dry_run:
            return moved
        stage = self._work / "new"
        with source.open_wheelhouse(self.host.site) as wheelhouse:
            wheelhouse.gather(wheels, self.host.site)
            flags = wheelhouse.link_flags(wheels, self.host.site)
            wheelhouse.install(wheels, self.host.executable, "--prefix", stage, *flags)
        support_files = dict(source.support_files)
        if (self.host.prefix / state.LOCKED).exists():  # A venv of envbuild's stays isolated.
            support_files.pop(state.SETTINGS, None)
            support_files.pop(state.STARTUP, None)
        state.write_support_files(support_files, stage, self.host.python)
        state.record(stage / state.ADDED, source.spec.wheels)
        old_files = [path for old in replaced.values() for path in self._files_of(old)]
        self._swap(old_files, dict(self._staged(stage)))
        return moved

    def keep_unless_failed(self, report: Report | None) -> bool:
        self.is_kept = report is None or report.verdict != "failed"
        return self.is_kept

    def undo(self) -> None:
        """Takes back what the journal lists, be it of this run or of one that was killed."""
        has_journal = self.journal.exists()
        if has_journal:
            self._restore()
            self.journal.unlink()
        shutil.rmtree(self._work, ignore_errors=True)
        if has_journal:  # Last, since printing fails once the reader has gone.
            self._progress.note("The packages are back as they were before the install")

    def _restore(self) -> None:
        data = json.loads(self.journal.read_bytes())
        if data["format"] != state.FORMAT:
            cause = f"Another release of envbuild left {self.journal}."
            raise EnvbuildError(cause, "Run that release again.")
        old = list(map(Path, data["old"]))
        new = list(map(Path, data["new"]))
        # What the suite compiled goes too: Python would import an empty folder as a package.
        for path in {*new, *_bytecode(new)} - set(old):
            if not path.is_dir():
                path.unlink(missing_ok=True)
        self._prune(new)
        for number, path in enumerate(old):
            saved = self._work / "old" / str(number)
            if os.path.lexists(saved):
                _move(saved, path)

    def _files_of(self, old: Installed) -> list[Path]:
        """A copy in a later folder of the path stays where it is, hidden by the new one."""
        site = self.host.site
        if old.folder.resolve() != site.resolve():
            return []
        rows = csv.reader((old.distribution.read_text("RECORD") or "").splitlines())
        paths = [Path(os.path.normpath(site / row[0])) for row in rows if row]
        infos = [path.parent for path in paths if path.name == "RECORD" and path.parent.parent == site]
        return [*paths, *(path for info in infos for path in info.rglob("*"))]

    def _staged(self, stage: Path) -> Iterator[tuple[Path, Path]]:
        """Each new file's place, and where it is now."""
        homes = [(site, self.host.site) for site in stage.glob("lib*/python*/*-packages")]
        homes += [(stage / "bin", self.host.scripts), (stage, self.host.prefix)]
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
        files.write(self.journal, json.dumps(journal).encode())
        for number, path in enumerate(old):
            _move(path, self._work / "old" / str(number))
        self._prune(old)
        for place in sorted(added, key=lambda place: place.suffix == ".pth"):
            _move(added[place], place)
        site = self.host.site
        inside = [path.relative_to(site) for path in touched if site in path.parents]
        self.modules = {path.parts[0].partition(".")[0] for path in inside if path.suffix in (".py", ".so")}

    def _prune(self, paths: Iterable[Path]) -> None:
        folders = {folder for path in paths for folder in (path.parent / "__pycache__", *path.parents)}
        for folder in sorted(folders - {self.host.site, self.host.scripts, self.host.prefix}, reverse=True):
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def changing(host: HostPython, progress: Progress) -> Iterator[Change]:
    """Unless the block keeps the change and ends well, the environment ends as it began."""
    host.require_writable()
    with state.exclusive(host.site, progress):
        change = Change(host, progress)
        change.undo()
        try:
            yield change
            if change.is_kept:
                change.journal.unlink()
        finally:
            change.undo()


def differences(host: HostPython, spec: InstallSpec) -> list[str]:
    """How this Python differs from the one that the spec was locked on. Raises if it cannot work."""
    fix = "Run `envbuild install --here` on this platform, and use the lock that it saves."
    if (host.python, host.arch) != (spec.python, spec.arch):
        here = f"{host.executable} is {host.python} on {host.arch}"
        raise EnvbuildError(f"The lock is for Python {spec.python} on {spec.arch}, and {here}.", fix)
    installed = host.installed()
    drift = []
    for name, version in (spec.platform or {}).items():
        found = installed[name].version if name in installed else None
        if found != version:
            drift.append(f"The lock was made on top of {name} {version}, and here is {found or 'none'}.")
            if name == "torch" or found is None:
                raise EnvbuildError(drift[-1], fix)
    return drift


def _version(installed: Mapping[str, Installed], name: str) -> str:
    return installed[name].version if name in installed else "(none)"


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
