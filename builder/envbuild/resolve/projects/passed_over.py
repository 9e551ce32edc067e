"""Saying which of a project's files were not read."""

from collections.abc import Sequence
from pathlib import Path

from envbuild.base.errors import UsageError
from envbuild.resolve.projects import folders
from envbuild.resolve.projects.declared import AGAIN, Project
from envbuild.resolve.projects.reading import Reader


def list_passed_over(sources: Sequence[Path], project: Project, reader: Reader) -> None:
    read = {path.resolve() for path in (*project.files, *project.included)}
    unread = [path for source in sources for path in _near(source) if path.resolve() not in read]
    idle = [path for path in unread if _adds_nothing(path, project, reader)]
    if idle:
        project.remarks.notes.append(f"Passed over, with nothing to add: {', '.join(map(str, idle))}.")
    if others := [str(path) for path in unread if path not in idle]:
        which = others[0] if len(others) == 1 else "FILE"
        fix = f"To add such a file, {AGAIN} --from {which} too."
        project.remarks.leave_out(", ".join(others), "Another file was read instead.", fix)


def _near(source: Path) -> list[Path]:
    if source.is_dir():
        return [*folders.package_files(source), *folders.other_lists(source, []), *folders.locks(source)]
    return folders.locks(source.parent) if source.name in ("pyproject.toml", "Pipfile") else []


def _adds_nothing(path: Path, project: Project, reader: Reader) -> bool:
    """As when setup.py has read the file itself."""
    if path in folders.locks(path.parent):
        return False
    try:
        declared = reader.stated(path)
    except UsageError:
        return False
    lines = [each for listed in declared.lists for each in listed]
    is_known = all(each in project.dependencies for each in lines)
    return is_known and not (declared.must_run or declared.constraints)
