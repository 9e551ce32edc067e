"""Writing a first profile, from options, from a project's files, or from this machine."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild import compat
from envbuild.base import files, locations
from envbuild.base.errors import EnvbuildError, UsageError
from envbuild.base.packages import STACK
from envbuild.base.progress import Progress
from envbuild.host import nvidia
from envbuild.host.hardware import detect
from envbuild.model.profile import Hardware, Profile, available, load
from envbuild.model.profile.fields import read_hardware
from envbuild.resolve.projects.addresses import hosts_only
from envbuild.resolve.projects.declared import Dependency, LeftOut, Project
from envbuild.resolve.projects.folders import python_version
from envbuild.resolve.projects.gather import gather
from envbuild.resolve.projects.profile_text import SCHEMA, profile_text
from envbuild.resolve.projects.pythons import choose_python
from envbuild.resolve.projects.settle import settle

if TYPE_CHECKING:
    from envbuild.resolve.sources import Metadata


@dataclass(frozen=True)
class Wish:
    """What `init` was asked for."""

    hardware: Mapping[str, object]
    """The keys of `[hardware]` that were given."""
    python: str | None
    sources: Sequence[Path]
    extras: Collection[str]
    groups: Collection[str]


@dataclass(frozen=True)
class NewProfile(Profile):
    """A profile that has just been written, with what became of the project's files."""

    read: tuple[Path, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    notes: tuple[str, ...] = ()


def write_profile(name: str, wish: Wish, progress: Progress) -> NewProfile:
    path = _free_path(name)
    hardware = _hardware(wish.hardware)
    project = gather(
        wish.sources, wish.extras, wish.groups, partial(_metadata, wish.python, hardware, progress)
    )
    if not wish.sources:
        project.dependencies = [Dependency(package) for package in STACK]
    if any(each.url and not each.name for each in project.dependencies):
        from envbuild.resolve.projects.naming import with_stated_name  # Few projects need git.

        project.dependencies = [with_stated_name(each, progress) for each in project.dependencies]
    python = choose_python(wish.python, project, hardware.arch.name)
    settled = settle(project, python, hardware, path.parent)
    left_out = [LeftOut(*map(hosts_only, astuple(each))) for each in project.remarks.left_out]
    left_out = list(dict.fromkeys(left_out))
    notes = list(dict.fromkeys(map(hosts_only, project.remarks.notes)))
    said = [*_what_was_read(project), *notes, *(f"Left out: {each}" for each in left_out)]
    for line in said:
        progress.note(line)
    if not project.dependencies:
        raise _no_packages(wish.sources, project)
    profile = _write(path, profile_text(settled, python, said))
    return NewProfile(
        **vars(profile), read=tuple(project.files), left_out=tuple(left_out), notes=tuple(notes)
    )


def _free_path(name: str) -> Path:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII):
        raise UsageError(f"{name!r} cannot name a profile.", "Use letters, digits, - and _.")
    path = Path("profiles", f"{name.lower().removesuffix('.toml')}.toml")
    taken = available().get(path.stem)
    if taken and taken.parent == path.parent:
        raise UsageError(f"{taken} exists already.", "Edit it, or choose another name.")
    return path


def _hardware(options: Mapping[str, object]) -> Hardware:
    given = read_hardware(options)
    start = Hardware() if given.keys() & {"gpu", "cpu"} else detect(nvidia.cards()[0])
    hardware = replace(start, **given)
    if hardware.gpu:
        compat.check_hardware(hardware.gpu, hardware.cuda, hardware.driver, hardware.arch.name)
    elif given.keys() & {"cuda", "driver", "count"}:
        raise UsageError("--cuda, --driver and --count need a GPU.", "Name one, as in --gpu T4.")
    return hardware


def _metadata(
    asked: str | None, hardware: Hardware, progress: Progress, folder: Path, required: str
) -> "Metadata":
    from envbuild.resolve.project_metadata import project_metadata  # Most projects need no sandbox.
    from envbuild.resolve.sources import BuildError

    so_far = Project(requires_python=[required], made_with_python=[python_version(folder)])
    progress.status(f"Asking the build code of {folder} for its dependencies, in the sandbox")
    try:
        return project_metadata(folder, progress, choose_python(asked, so_far, hardware.arch.name))
    except BuildError as error:
        fix = "Pass a requirements file to --from instead, with the project's packages one per line."
        raise BuildError(error.cause, fix) from error


def _what_was_read(project: Project) -> list[str]:
    return [hosts_only(f"Read {', '.join(map(str, project.files))}.")] if project.files else []


def _no_packages(sources: Sequence[Path], project: Project) -> UsageError:
    if project.unchosen:
        fix = "Choose an extra with --extra, or a group with --group."
    else:
        fix = "List them one per line, or pass the project's folder to --from."
    return UsageError(f"{', '.join(map(str, sources))} names no packages.", fix)


def _write(path: Path, text: str) -> Profile:
    files.write(path, text.encode())
    try:
        profile = load(path)
    except EnvbuildError:
        path.unlink()
        raise
    files.write(path.with_name(SCHEMA), (locations.shipped("profiles") / SCHEMA).read_bytes())
    return profile
