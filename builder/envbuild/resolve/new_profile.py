"""Writing a first profile, from options, from a project's files, or from this machine."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import tomlkit
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envbuild import compat
from envbuild.base import files, locations
from envbuild.base.errors import UsageError
from envbuild.base.packages import STACK, requirement_name
from envbuild.base.progress import Progress
from envbuild.compat.platforms import RELEASES
from envbuild.host import nvidia
from envbuild.host.hardware import detect
from envbuild.model.profile import CPUS, Hardware, available
from envbuild.model.profile.fields import read_hardware
from envbuild.resolve.project_files import Imported, read_project

SCHEMA = "profile.schema.json"
_FOR_THE_SUITE = ("torch", "bitsandbytes")


def write_profile(
    name: str, options: Mapping[str, object], python: str | None, source: Path | None, progress: Progress
) -> Path:
    """`options` are the keys of `[hardware]` that were given."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII):
        raise UsageError(f"{name!r} cannot name a profile.", "Use letters, digits, - and _.")
    path = Path("profiles", f"{name.lower().removesuffix('.toml')}.toml")
    taken = available().get(path.stem)
    if taken and taken.parent == path.parent:
        raise UsageError(f"{taken} exists already.", "Edit it, or choose another name.")
    imported = read_project(source, path.parent) if source else Imported()
    text = _text(_hardware(options, imported), _python(python, imported), imported)
    files.write(path, text.encode())
    files.write(path.with_name(SCHEMA), (locations.shipped("profiles") / SCHEMA).read_bytes())
    for line in imported.left_out:
        progress.note(f"Left out: {line}")
    return path


def _hardware(options: Mapping[str, object], imported: Imported) -> Hardware:
    given = read_hardware(options)
    start = Hardware() if given.keys() & {"gpu", "cpu"} else detect(nvidia.cards()[0])
    hardware = replace(start, **given)
    if hardware.gpu:
        hardware = replace(hardware, cuda=hardware.cuda or imported.cuda)
        compat.check_hardware(hardware.gpu, hardware.cuda, hardware.driver, hardware.arch.name)
    elif given.keys() & {"cuda", "driver", "count"}:
        raise UsageError("--cuda, --driver and --count need a GPU.", "Name one, as in --gpu T4.")
    return hardware


def _python(asked: str | None, imported: Imported) -> str:
    try:
        fitting = [v for v in RELEASES if f"{v}.99" in SpecifierSet(imported.requires_python)]
    except InvalidSpecifier:
        raise UsageError(f"requires-python is {imported.requires_python!r}.", "Correct it.") from None
    if asked in RELEASES:
        return asked
    if fitting and not asked:
        return fitting[0]
    fix = f"Pass --python {' or '.join(RELEASES)}. For another, then set python and base in the profile."
    raise UsageError(f"envbuild's own base has no Python {asked or imported.requires_python}.", fix)


def _text(hardware: Hardware, python: str, imported: Imported) -> str:
    named = set(map(requirement_name, imported.packages))
    missing = [name for name in _FOR_THE_SUITE if name not in named]
    packages = tomlkit.array()
    packages.extend([*imported.packages, *missing] if imported.packages else STACK)

    document = tomlkit.parse(f"#:schema ./{SCHEMA}\n")
    document["description"] = str(hardware)
    document["python"] = python
    document.add(tomlkit.nl())
    document.add(
        tomlkit.comment("Leave versions open where you can: the lock takes the newest that work together.")
    )
    document["packages"] = packages.multiline(True)
    for line in imported.left_out:
        document.add(tomlkit.comment(f"Left out: {''.join(filter(str.isprintable, line))}"))
    document.add(tomlkit.comment('apt = ["git"]'))

    table = tomlkit.table()
    if hardware.gpu:
        table.update(gpu=hardware.gpu.name, count=hardware.count)
        table["count"].comment("the fewest that a machine must have")
        for key, value, example, about in (
            ("cuda", hardware.cuda, "12.8", "follows from gpu and driver if left out"),
            ("driver", hardware.driver, "570", "the oldest driver that must work"),
        ):
            if value:
                table[key] = tomlkit.string(value).comment(about)
            else:
                table.add(tomlkit.comment(f'{key} = "{example}" # {about}'))
    if hardware.cpu != Hardware.cpu or not hardware.gpu:
        table["cpu"] = tomlkit.string(hardware.cpu).comment(f"one of {', '.join(CPUS)}")
    document["hardware"] = table
    return tomlkit.dumps(document) + '\n# [env]\n# TOKENIZERS_PARALLELISM = "false"\n'
