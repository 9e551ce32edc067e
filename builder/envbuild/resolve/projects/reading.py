"""From a path that the user gave to the files that are read for it."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.resolve.projects import folders, markers
from envbuild.resolve.projects.declared import Declared, Remarks
from envbuild.resolve.projects.kinds import read_file
from envbuild.resolve.projects.lines import read_line
from envbuild.resolve.projects.readers import uv_tables

if TYPE_CHECKING:
    from envbuild.resolve.sources import Metadata

Build = Callable[[Path, str], "Metadata"]
"""Asks a folder's build code, in the sandbox, on a Python that the specifier allows."""

_OF_A_LOCK = {"uv.lock": "pyproject.toml", "poetry.lock": "pyproject.toml", "Pipfile.lock": "Pipfile"}


class Reader:
    """Reads each file once, so that one file is one `Declared` however it is reached."""

    def __init__(self, build: Build, remarks: Remarks) -> None:
        self.build = build
        self._remarks = remarks
        self._read: dict[Path, Declared] = {}

    def source(self, path: Path) -> list[Declared]:
        return self._folder(path) if path.is_dir() else self._named_file(path)

    def package(self, folder: Path) -> Declared | None:
        """What installing the folder needs. None if it is no package."""
        found = None
        for path in folders.package_files(folder):
            if found is None or not any(found.lists):
                found = self._complete(path)
        return found

    def stated(self, path: Path) -> Declared:
        """What the file says without any code being run."""
        if path.resolve() not in self._read:
            self._read[path.resolve()] = read_file(path)
        return self._read[path.resolve()]

    def _complete(self, path: Path) -> Declared:
        declared = self.stated(path)
        if declared.must_run:
            _add_metadata(self.build(path.parent, declared.requires_python), declared)
            declared.included.append(path.with_name("setup.py"))
            declared.must_run = False
        return declared

    def _named_file(self, path: Path) -> list[Declared]:
        declared = self._complete(path)
        beside = path.with_name(_OF_A_LOCK.get(path.name, path.name))
        if beside != path and beside.is_file():
            return [self._complete(beside), declared]
        if path.name in ("pyproject.toml", "setup.py", "setup.cfg") and not declared.dependencies:
            package = self.package(path.parent)
            if package and package is not declared and package.dependencies:
                return [declared, package]
        return [declared]

    def _folder(self, folder: Path) -> list[Declared]:
        candidates, locks = folders.candidates(folder), folders.locks(folder)
        chosen = self._first_with_dependencies(candidates)
        if locks:
            chosen.append(self.stated(locks[0]))
        elif chosen and not chosen[-1].is_lock:
            chosen += self._freeze_of(chosen[-1], candidates)
        if not chosen:
            raise _nothing_in(folder, folders.other_lists(folder, []))
        for path in candidates:
            if path.suffix in (".yml", ".yaml") and not chosen[0].made_with_python:
                with suppress(UsageError):  # A file that is passed over need not be sound.
                    chosen[0].made_with_python = self.stated(path).made_with_python
        return chosen

    def _first_with_dependencies(self, candidates: list[Path]) -> list[Declared]:
        """With any before it that have only extras or groups."""
        chosen = []
        for path in candidates:
            try:
                declared = self._complete(path)
            except EnvbuildError as error:
                if isinstance(error, UsageError) or path == candidates[-1]:
                    raise
                self._remarks.notes.append(f"{path} did not run in the sandbox. --from {path} shows why.")
                continue
            if any(declared.lists):
                chosen.append(declared)
            if declared.dependencies:
                break
        return chosen

    def _freeze_of(self, direct: Declared, candidates: list[Path]) -> list[Declared]:
        for path in candidates:
            if path.suffix == ".txt":
                with suppress(UsageError):
                    if (listed := self.stated(path)).is_lock and is_lock_of(listed, [direct]):
                        return [listed]
        return []


def is_lock_of(lock: Declared, others: list[Declared]) -> bool:
    """Whether these name the direct dependencies that the lock was made from. It may lag behind them."""
    direct = {each.name for other in others for each in other.dependencies}
    direct = direct or {each.name for other in others for listed in other.lists for each in listed}
    if any(other.path == lock.path.with_name(_OF_A_LOCK.get(lock.path.name, "-")) for other in others):
        return bool(direct)
    return 2 * len(direct & {each.name for each in lock.pins}) > len(direct)


def _nothing_in(folder: Path, lists: list[Path]) -> UsageError:
    if lists:
        fix = f"Choose with --from, which can be repeated: {', '.join(map(str, lists))}."
        return UsageError(f"{folder} has no main list of dependencies.", fix)
    fix = "Pass the file that has them, or write a requirements.txt there, with one package per line."
    kinds = "pyproject.toml, setup.py, requirements.txt, environment.yml, Pipfile or lock file"
    return UsageError(f"{folder} has no {kinds} that names packages.", fix)


def _add_metadata(metadata: "Metadata", declared: Declared) -> None:
    declared.name, declared.requires_python = metadata.name, metadata.requires_python
    declared.dependencies = []
    declared.extras = {name: [] for name in metadata.provides_extra}
    for line in metadata.requires_dist:
        extras, found = markers.split_extras(read_line(line, declared.path.parent, str(declared.path)))
        for listed in [declared.extras.setdefault(name, []) for name in extras] or [declared.dependencies]:
            listed.append(found)
    uv_tables.add_again(declared)
