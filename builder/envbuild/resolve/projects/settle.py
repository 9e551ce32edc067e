"""What a profile holds of a project, once its Python and its hardware are known."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from envbuild.base.errors import UsageError
from envbuild.compat.builds import cuda_of_index
from envbuild.model.profile import Hardware
from envbuild.model.profile.packages import read_package
from envbuild.resolve.projects import freezes, pins, places, torch_build
from envbuild.resolve.projects.declared import Dependency, Project, Remarks
from envbuild.resolve.projects.markers import Platform


@dataclass(frozen=True)
class Settled:
    hardware: Hardware
    packages: list[str]
    constraints: list[str]
    imports: list[str]


def settle(project: Project, python: str, hardware: Hardware, folder: Path) -> Settled:
    """Paths start from the profile's `folder`. What is left out is added to the project's remarks."""
    platform, remarks = Platform(python, hardware.arch.name), project.remarks
    frozen = {each.name for each in project.dependencies if each in project.pins}
    packages = _for_platform(_as_releases(project.dependencies), platform, remarks)
    limits = [each for each in _as_releases(project.constraints) if platform.may_need(each)]
    locked = [each for each in _as_releases(project.pins) if platform.may_need(each)]
    if built := [each.name for each in project.dependencies if freezes.was_built_by_conda(each)]:
        remarks.notes.append(
            f"These had the path of conda's build, and come from an index: {', '.join(built)}."
        )

    addressed = [each for each in (*limits, *locked) if each.has_address and each not in packages]
    packages = pins.with_addresses(packages, addressed, project)
    packages = [kept for each in packages if (kept := places.held(each, platform, remarks))]
    limits = [replace(each, extras=frozenset()) for each in limits if each.versions]
    locked = [platform.simplified(each) for each in locked]

    lines = [*packages, *limits, *_if_one_torch(locked)]
    hardware = torch_build.with_cuda(hardware, lines, project.indexes, remarks)
    _list_indexes(project, packages)
    packages, limits, locked = (
        [torch_build.relabelled(each, hardware, lines) for each in listed]
        for listed in (packages, limits, locked)
    )
    packages = _without_machine(packages, frozen, hardware, remarks)
    limits = _without_machine(limits, set(), hardware, remarks)
    locked = pins.as_constraints(locked, [*packages, *limits], project)
    locked = _without_machine(locked, {pin.name for pin in locked}, hardware, remarks)
    return Settled(
        hardware,
        _unique([_line(each, folder, remarks) for each in _merged(packages, remarks)]),
        _unique([str(each) for each in (*limits, *locked)]),
        _unique([_from(folder, path) for path in project.code]),
    )


def _as_releases(dependencies: list[Dependency]) -> list[Dependency]:
    return [places.from_index(places.named(each)) for each in dependencies]


def _for_platform(dependencies: list[Dependency], platform: Platform, remarks: Remarks) -> list[Dependency]:
    needed = [each for each in dependencies if platform.may_need(each)]
    others = {each.name for each in dependencies} - {each.name for each in needed}
    if others:
        why = f"Their markers exclude {platform}."
        remarks.leave_out(
            ", ".join(sorted(others)),
            why,
            "To have one, choose its Python with --python, or add it to packages without its marker.",
        )
    return needed


def _if_one_torch(locked: list[Dependency]) -> list[Dependency]:
    """A lock with a torch for each of several extras does not say which build is meant."""
    torch = {pin for pin in locked if pin.name == "torch"}
    return list(torch) if len(torch) == 1 else []


def _list_indexes(project: Project, packages: list[Dependency]) -> None:
    bound = [(each.index, f"the index of {each.name}") for each in packages if each.index]
    for url, what in (*bound, *((url, "the index") for url in project.indexes)):
        if torch_build.is_pytorchs(url):
            fix = "torch, torchvision and torchaudio come from it where PyPI lacks the build."
        elif cuda := cuda_of_index(torch_build.label_in(url)):
            fix = f'Put it in your uv or pip settings. If torch is to have its CUDA too, set cuda = "{cuda}".'
        else:
            fix = "Put it in your uv or pip settings, or its packages are looked for on your usual index."
        project.remarks.leave_out(f"{what} at {url}", "A profile holds no index.", fix)


def _without_machine(
    lines: list[Dependency], frozen: set[str], hardware: Hardware, remarks: Remarks
) -> list[Dependency]:
    """Without what was only part of the machine that a freeze was taken on, or of its build of torch."""
    of_system = [each for each in lines if each.name in frozen and freezes.belongs_to_the_machine(each)]
    of_torch = [
        each
        for each in lines
        if torch_build.comes_with_torch(each) and (each.name in frozen or (each.pin and not hardware.gpu))
    ]
    for found, why in (
        (of_system, "They belong to conda or to an operating system."),
        (of_torch, "torch brings the versions that its build needs."),
    ):
        if found:
            what = ", ".join(dict.fromkeys(each.name for each in found))
            remarks.leave_out(what, why, "To have one in any case, add it to packages.")
    return [each for each in lines if each not in of_system and each not in of_torch]


def _merged(packages: list[Dependency], remarks: Remarks) -> list[Dependency]:
    """A package that has an address has one line. The last address wins, as if pip ran once for each."""
    addressed = {each.name: each for each in packages if each.has_address}
    for each in packages:
        if (last := addressed.get(each.name)) and each is not last:
            addressed[each.name] = replace(last, extras=last.extras | each.extras)
            if each.versions or (each.has_address and (each.url, each.path) != (last.url, last.path)):
                why = f"{each.name} comes from the address at {last.where}."
                remarks.leave_out(f"{each} ({each.where})", why, "To have this one, swap them in packages.")
    return [addressed.get(each.name, each) for each in packages]


def _line(dependency: Dependency, folder: Path, remarks: Remarks) -> str:
    """Empty for one that a profile refuses."""
    path = dependency.path
    try:
        read_package(str(replace(dependency, path=path and path.resolve())), folder)
    except UsageError as error:
        remarks.leave_out(
            f"{dependency.name} ({dependency.where})", f"A profile refuses it: {error.cause}", error.fix
        )
        return ""
    return str(replace(dependency, path=None, url=_from(folder, path)) if path else dependency)


def _from(folder: Path, path: Path) -> str:
    relative = os.path.relpath(path.resolve(), folder.resolve())
    return relative if relative.startswith(".") else f"./{relative}"


def _unique(lines: list[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, lines)))
