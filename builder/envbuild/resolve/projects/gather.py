"""Putting the files of a project together, with the extras and groups that the user chose."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.base.errors import EnvbuildError, UsageError, suggest
from envbuild.model.profile.addresses import likely_name
from envbuild.resolve.projects import folders
from envbuild.resolve.projects.declared import AGAIN, Declared, Dependency, Project
from envbuild.resolve.projects.passed_over import list_passed_over
from envbuild.resolve.projects.reading import Build, Reader, is_lock_of

_MOST_NAMES = 8


def gather(
    sources: Sequence[Path], extras: Collection[str], groups: Collection[str], build: Build
) -> Project:
    project = Project()
    reader = Reader(build, project.remarks)
    gatherer = _Gatherer(project, reader, sources)
    gatherer.choose("extra", extras)
    gatherer.choose("group", groups)
    gatherer.list_unchosen()
    list_passed_over(sources, project, reader)
    return project


class _Gatherer:
    def __init__(self, project: Project, reader: Reader, sources: Sequence[Path]) -> None:
        self.project = project
        self._reader = reader
        self._files: list[Declared] = []
        self._open: list[Declared] = []
        """Those whose dependencies, extras and groups count."""
        self._chosen: set[tuple[Path, str, str]] = set()
        self._followed: set[Path] = set()
        found = [declared for source in sources for declared in self._reader.source(source)]
        roots = [source.resolve() if source.is_dir() else folders.root_of(source) for source in sources]
        self._roots = {*roots, *(Path.cwd() for root in roots if root.is_relative_to(Path.cwd()))}
        for source, root in zip(sources, roots, strict=True):
            if source.is_dir() or folders.has_code(root):
                self.project.code.append(root)
            self.project.made_with_python.append(folders.python_version(root))
        for declared in found:
            if declared.is_lock and is_lock_of(declared, [each for each in found if not each.is_lock]):
                self._take_settings(declared)
            else:
                self._take(declared)

    def choose(self, kind: str, names: Collection[str]) -> None:
        for name in (canonicalize_name(part.strip()) for text in names for part in text.split(",")):
            having = [declared for declared in self._open if name in _optional(declared, kind)]
            if not having:
                raise UsageError(f"The project has no {kind} {name!r}.", self._advice(kind, name))
            for declared in having:
                self._choose(declared, kind, name)

    def list_unchosen(self) -> None:
        remarks = self.project.remarks
        for declared in self._open:
            for kind in ("extra", "group"):
                for name, listed in _optional(declared, kind).items():
                    if listed and (declared.path, kind, name) not in self._chosen:
                        self.project.unchosen |= {each.name for each in listed}
                        what = f"the {kind} {name} of {declared.path} ({_names(listed)})"
                        remarks.leave_out(what, "It was not chosen.", f"To add it, {AGAIN} --{kind} {name}.")

    def _advice(self, kind: str, name: str) -> str:
        other = "group" if kind == "extra" else "extra"
        if any(name in _optional(declared, other) for declared in self._open):
            return f"Use --{other} {name}."
        known = {each for declared in self._open for each in _optional(declared, kind)}
        if known:
            return suggest(name, known)
        return f"Leave out --{kind}, or pass the file that has it to --from."

    def _take_settings(self, declared: Declared) -> None:
        if any(declared is each for each in self._files):
            return
        self._files.append(declared)
        project = self.project
        project.files.append(declared.path)
        project.included += declared.included
        project.constraints += declared.constraints
        project.pins += declared.pins
        project.overridden |= declared.overridden
        project.indexes += declared.indexes
        project.requires_python.append(declared.requires_python)
        project.made_with_python.append(declared.made_with_python)
        project.remarks.extend(declared.remarks)

    def _take(self, declared: Declared) -> None:
        self._take_settings(declared)
        if not any(declared is each for each in self._open):
            self._open.append(declared)
            for dependency in declared.dependencies:
                self._add(dependency, declared)

    def _choose(self, declared: Declared, kind: str, name: str, marker: str = "") -> None:
        if (declared.path, kind, name) not in self._chosen:
            self._chosen.add((declared.path, kind, name))
            for dependency in _optional(declared, kind)[name]:
                self._add(dependency.only_where(marker), declared)

    def _add(self, dependency: Dependency, declared: Declared) -> None:
        path = dependency.path.resolve() if dependency.path else None
        if dependency.name and dependency.name == declared.name:
            self._add_extras(dependency, declared)
        elif path and path in self._roots:
            self._add_own_project(dependency, path)
        elif path and path.is_dir():
            self._add_folder(dependency, path)
        else:
            self.project.dependencies.append(dependency)

    def _add_extras(self, dependency: Dependency, declared: Declared) -> None:
        for extra in sorted(dependency.extras):
            if extra in declared.extras:
                self._choose(declared, "extra", extra, dependency.marker)
            else:
                what = f"the extra {extra} ({dependency.where})"
                self.project.remarks.leave_out(
                    what, f"{declared.path} has no such extra.", "Correct its name."
                )

    def _add_own_project(self, dependency: Dependency, folder: Path) -> None:
        remarks = self.project.remarks
        remarks.leave_out(
            f"the project's own code ({dependency.where})",
            "It is not installed.",
            "`envbuild run` sees the working folder, so run it from there.",
        )
        try:
            package = self._reader.package(folders.as_typed(folder))
        except EnvbuildError as error:
            if isinstance(error, UsageError):
                raise
            what = f"the dependencies of the project itself ({dependency.where})"
            file = folders.package_files(folders.as_typed(folder))[0]
            fix = f"Add them to packages. --from {file} shows why."
            remarks.leave_out(what, "Its build code did not run in the sandbox.", fix)
            return
        if package:
            self._take(package)
            self._add_extras(dependency, package)

    def _add_folder(self, dependency: Dependency, folder: Path) -> None:
        """Another project, which the lock builds. Only its own files say where its local dependencies are."""
        stated = [self._reader.stated(path) for path in folders.package_files(folder)]
        if not stated:
            fix = "If it is a submodule, check it out. Then add its path to packages."
            self.project.remarks.leave_out(f"{folder} ({dependency.where})", "It holds no package.", fix)
            return
        name = dependency.name or stated[0].name or self._reader.build(folder, stated[0].requires_python).name
        self.project.dependencies.append(replace(dependency, name=name))
        if folder not in self._followed:
            self._followed.add(folder)
            extras = [each for extra in sorted(dependency.extras) for each in stated[0].extras.get(extra, [])]
            for each in (*stated[0].dependencies, *extras):
                if each.has_address and each.name != name:
                    self._add(each.only_where(dependency.marker), stated[0])


def _optional(declared: Declared, kind: str) -> dict[str, list[Dependency]]:
    return declared.extras if kind == "extra" else declared.groups


def _names(dependencies: list[Dependency]) -> str:
    names = list(dict.fromkeys(each.name or likely_name(each.url) for each in dependencies))
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
