"""A project's packages, read from its `requirements.txt` or `pyproject.toml`."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from envbuild.base import tomlfile
from envbuild.base.errors import UsageError, redact
from envbuild.model.profile.packages import read_package

MAX_BYTES = 4 << 20
MAX_FILES = 64
_OPTION = re.compile(r"(--[\w-]+|-\w)[ =]*(.*)")


@dataclass
class Imported:
    packages: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """Lines that a profile cannot hold, with the reason."""
    requires_python: str = ""
    cuda: str | None = None
    """What a PyTorch index or a torch pin says about the build."""


def read_project(path: Path, profile_folder: Path) -> Imported:
    """Paths of wheels are rewritten to start from `profile_folder`."""
    imported = Imported()
    if path.suffix.lower() == ".toml":
        _pyproject(path, profile_folder, imported)
    else:
        _requirements(path, profile_folder, imported, set())
    if not imported.packages:
        fix = "List them one per line or, in a pyproject.toml, under [project] dependencies."
        raise UsageError(f"{path} names no packages.", fix)
    imported.packages = list(dict.fromkeys(imported.packages))
    return imported


def _pyproject(path: Path, folder: Path, imported: Imported) -> None:
    file = tomlfile.read(path, MAX_BYTES)
    project = file.data.get("project", {})
    lines = project.get("dependencies", []) if isinstance(project, dict) else None
    if not isinstance(lines, list):
        raise file.error("dependencies is not a list.", "Correct it.", "project", "dependencies")
    imported.requires_python = str(project.get("requires-python", ""))
    for line in map(str, lines):
        try:
            _add(line.strip(), path.parent, folder, imported)
        except UsageError as error:
            raise file.error(error.cause, error.fix, "dependencies", line) from None


def _requirements(path: Path, folder: Path, imported: Imported, seen: set[Path]) -> None:
    if path.resolve() in seen:
        return
    seen.add(path.resolve())
    if len(seen) > MAX_FILES:
        raise UsageError(f"{path}: more than {MAX_FILES} files include one another.", "Merge some.")
    pending: list[str] = []
    for number, raw in enumerate([*tomlfile.read_text(path, MAX_BYTES).splitlines(), ""], 1):
        text = re.split(r"(?:^|\s)#", raw)[0].strip()
        pending.append(text.removesuffix("\\"))
        if text.endswith("\\"):
            continue
        line, pending = " ".join(" ".join(pending).split()), []
        option = _OPTION.fullmatch(line)
        if option and option[1] in ("-r", "--requirement") and "://" not in line:
            _requirements(path.parent / option[2].strip("\"'"), folder, imported, seen)
        elif option:
            _note_build(re.search(r"/whl/cu(\d+)(\d)\b", line), imported)
            imported.left_out.append(f"{redact(line)} (options belong in your uv or pip settings)")
        elif line:
            try:
                _add(line.partition(" --")[0], path.parent, folder, imported)
            except UsageError as error:
                raise UsageError(f"{path}:{number}: {error.cause}", error.fix) from None


def _add(line: str, source: Path, folder: Path, imported: Imported) -> None:
    if not re.search(r"\.whl(\[.*\])?$", line) or re.search(r"(?<!file):\/\/", line):
        if "://" in line or line.startswith((".", "/", "~")):
            imported.left_out.append(f"{redact(line)} (build a wheel of it, and list the wheel's path)")
            return
        _note_build(re.match(r"torch\s*==\s*[\d.]+\+cu(\d+)(\d)\b", line, re.IGNORECASE), imported)
    _, item = read_package(line, source)
    if not isinstance(item, str):
        item = os.path.relpath(item.path, folder) + "".join(re.findall(r"\[.*\]", item.requirement))
    imported.packages.append(item)


def _note_build(label: re.Match[str] | None, imported: Imported) -> None:
    if label:
        imported.cuda = f"{label[1]}.{label[2]}"
