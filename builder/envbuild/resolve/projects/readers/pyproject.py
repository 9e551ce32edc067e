"""pyproject.toml: the standard tables, with what setuptools, Hatch, PDM, Poetry and uv add to them."""

from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from envbuild.base import tomlfile
from envbuild.base.errors import UsageError, suggest
from envbuild.resolve.projects.declared import MAX_BYTES, Declared, Dependency
from envbuild.resolve.projects.lines import read_lines
from envbuild.resolve.projects.readers import requirements_txt, uv_tables


def read(path: Path) -> Declared:
    data = tomlfile.read(path, MAX_BYTES).data
    project, tool = data.get("project", {}), data.get("tool", {})
    declared = Declared(path, canonicalize_name(project.get("name", "")))
    declared.requires_python = project.get("requires-python", "")
    declared.dependencies = read_lines(project.get("dependencies", []), path)
    for name, lines in project.get("optional-dependencies", {}).items():
        declared.extras[canonicalize_name(name)] = read_lines(lines, path)
    groups = {canonicalize_name(name): items for name, items in data.get("dependency-groups", {}).items()}
    declared.groups = {name: _group(name, groups, path) for name in groups}
    for name, lines in tool.get("pdm", {}).get("dev-dependencies", {}).items():
        declared.groups[canonicalize_name(name)] = read_lines(
            [each.removeprefix("-e ") for each in lines], path
        )
    if "poetry" in tool:
        from envbuild.resolve.projects.readers import poetry_tables  # poetry-core is slow to import.

        poetry_tables.add(tool["poetry"], declared)
    if "dependencies" not in tool.get("poetry", {}):
        _add_dynamic(project.get("dynamic", []), tool, declared)
    uv_tables.add(tool.get("uv", {}), declared)
    return declared


def describes_project(path: Path) -> bool:
    """False for a file that only sets up tools, and leaves the project to setup.py."""
    data = tomlfile.read(path, MAX_BYTES).data
    return "project" in data or "poetry" in data.get("tool", {})


def _group(name: str, groups: dict[Any, Any], path: Path) -> list[Dependency]:
    names, lines = [name], []
    for each in names:  # It grows as groups include others.
        if each not in groups:
            raise UsageError(f"{path}: there is no group {each!r} to include.", suggest(each, groups))
        for item in groups[each]:
            if not isinstance(item, dict):
                lines.append(item)
            elif (included := canonicalize_name(item["include-group"])) not in names:
                names.append(included)
    return read_lines(lines, path)


def _add_dynamic(dynamic: list[str], tool: dict[str, Any], declared: Declared) -> None:
    """setuptools and Hatch can be told to read these from files. Otherwise, code computes them."""
    setuptools = tool.get("setuptools", {}).get("dynamic", {})
    hatch = tool.get("hatch", {}).get("metadata", {}).get("hooks", {}).get("requirements_txt", {})
    if "dependencies" in dynamic:
        files = setuptools.get("dependencies", {}).get("file") or hatch.get("files")
        declared.dependencies += _in_files(files or [], declared)
        declared.must_run |= not files
    if "optional-dependencies" in dynamic:
        extras = {name: table["file"] for name, table in setuptools.get("optional-dependencies", {}).items()}
        extras |= hatch.get("optional-dependencies", {})
        for name, files in extras.items():
            declared.extras[canonicalize_name(name)] = _in_files(files, declared)
        declared.must_run |= not extras


def _in_files(files: str | list[str], declared: Declared) -> list[Dependency]:
    found: list[Dependency] = []
    for file in [files] if isinstance(files, str) else files:
        requirements_txt.include(declared.path.parent / file, declared, found, set())
    return found
