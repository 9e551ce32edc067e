"""[tool.uv] in a pyproject.toml: where packages come from, and the limits on them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from envbuild.base import tomlfile
from envbuild.base.errors import UsageError
from envbuild.resolve.projects import addresses, markers
from envbuild.resolve.projects.declared import MAX_BYTES, Declared, Dependency
from envbuild.resolve.projects.lines import read_lines

Table = dict[str, Any]

# The other settings that change what uv resolves or builds.
_FOR_BUILDS = "If a build fails without it, see docs/sources.md for what a profile can say about builds."
_NOT_HELD = {
    "build-constraint-dependencies": _FOR_BUILDS,
    "config-settings": _FOR_BUILDS,
    "config-settings-package": _FOR_BUILDS,
    "dependency-metadata": _FOR_BUILDS,
    "extra-build-dependencies": _FOR_BUILDS,
    "extra-build-variables": _FOR_BUILDS,
    "no-build-isolation-package": _FOR_BUILDS,
    "exclude-newer": "To keep those versions, run init with --from uv.lock.",
    "resolution": "To keep those versions, run init with --from uv.lock.",
    "prerelease": "To take a pre-release, pin it.",
}


def add(uv: Table, declared: Declared) -> None:
    path = declared.path
    if "dev-dependencies" in uv:
        declared.groups.setdefault("dev", []).extend(read_lines(uv["dev-dependencies"], path))
    declared.constraints += read_lines(uv.get("constraint-dependencies", []), path)
    declared.indexes += [index["url"] for index in uv.get("index", []) if not index.get("explicit")]
    declared.indexes += [uv["index-url"]] if "index-url" in uv else []
    declared.indexes += [*uv.get("extra-index-url", []), *uv.get("find-links", [])]
    _override(read_lines(uv.get("override-dependencies", []), path), declared)
    _exclude(read_lines(uv.get("exclude-dependencies", []), path), declared)
    _apply_sources(uv, declared)
    for key in sorted(uv.keys() & _NOT_HELD.keys()):
        declared.remarks.leave_out(f"tool.uv.{key} of {path}", "A profile has no such key.", _NOT_HELD[key])


def add_again(declared: Declared) -> None:
    """For dependencies that the project's build code has just given. The groups stay as they are."""
    if (declared.path.parent / "pyproject.toml").is_file():
        groups, declared.groups = declared.groups, {}
        add(_data(declared.path.parent).get("tool", {}).get("uv", {}), declared)
        declared.groups = groups


def _override(overrides: list[Dependency], declared: Declared) -> None:
    names = {each.name for each in overrides}
    for dependencies in declared.lists:
        direct = {each.name: each.extras for each in dependencies if each.name in names}
        dependencies[:] = [each for each in dependencies if each.name not in names]
        dependencies += [
            replace(each, extras=each.extras | direct[each.name]) for each in overrides if each.name in direct
        ]
    declared.overridden |= names
    for each in overrides:
        declared.remarks.leave_out(
            f"the override {each} ({declared.path})",
            "It replaces the project's own limits, but a profile cannot overrule those of other packages.",
            "If they allow it, add it to constraints.",
        )


def _exclude(excluded: list[Dependency], declared: Declared) -> None:
    for name in (each.name for each in excluded):
        for dependencies in declared.lists:
            dependencies[:] = [each for each in dependencies if each.name != name]
        why = f"{declared.path} excludes it, though it is still locked if another package needs it."
        declared.remarks.leave_out(name, why, "To have it in any case, add it to packages.")


def _apply_sources(uv: Table, declared: Declared) -> None:
    root, shared = _workspace(uv, declared.path.parent)
    indexes = {index.get("name"): index["url"] for index in (*shared.get("index", []), *uv.get("index", []))}
    sources: dict[str, list[tuple[Table, Dependency]]] = {}
    for table, folder in ((shared, root), (uv, declared.path.parent)):
        for name, entries in table.get("sources", {}).items():
            name = canonicalize_name(name)
            sources[name] = []
            for entry in entries if isinstance(entries, list) else [entries]:
                if entry.get("workspace"):
                    source = Dependency(name, path=_member(name, root, shared))
                else:
                    source = _source(name, entry, folder, indexes)
                sources[name].append((entry, source))

    def place(dependencies: list[Dependency], **scope: str) -> None:
        dependencies[:] = [
            placed for each in dependencies for placed in _placed(each, sources.get(each.name, []), scope)
        ]

    place(declared.dependencies)
    for name, dependencies in declared.extras.items():
        place(dependencies, extra=name)
    for name, dependencies in declared.groups.items():
        place(dependencies, group=name)


def _placed(
    dependency: Dependency, sources: list[tuple[Table, Dependency]], scope: dict[str, str]
) -> list[Dependency]:
    """A line for each source, and one for where none of their markers holds."""
    placed, elsewhere = [], dependency
    for entry, source in sources:
        if any(canonicalize_name(entry[key]) != scope.get(key) for key in ("extra", "group") if key in entry):
            continue
        placed.append(dependency.taken_from(source).only_where(entry.get("marker", "")))
        if "marker" not in entry:
            return placed
        elsewhere = elsewhere.only_where(markers.opposite(entry["marker"]))
    return [*placed, elsewhere]


def _source(name: str, entry: Table, folder: Path, indexes: dict[str, str]) -> Dependency:
    subdirectory = entry.get("subdirectory", "")
    if "git" in entry:
        ref = entry.get("rev") or entry.get("tag") or entry.get("branch") or ""
        return Dependency(name, url=addresses.git_url(entry["git"], ref, subdirectory))
    if "url" in entry:
        return Dependency(name, url=addresses.with_subdirectory(entry["url"], subdirectory))
    if "path" in entry:
        return Dependency(name, path=folder / entry["path"])
    return Dependency(name, index=indexes.get(entry["index"]) or entry["index"])


def _workspace(uv: Table, folder: Path) -> tuple[Path, Table]:
    """The root of the workspace that the folder is in, and its [tool.uv], whose sources members inherit."""
    if "workspace" not in uv:
        for above in folder.resolve().parents:
            if (above / "pyproject.toml").is_file():
                table = _data(above).get("tool", {}).get("uv", {})
                if folder.resolve() in _members(above, table):
                    return above, table
                break
    return folder, uv


def _member(name: str, root: Path, uv: Table) -> Path:
    for folder in (root, *_members(root, uv)):
        if canonicalize_name(_data(folder).get("project", {}).get("name", "")) == name:
            return folder
    fix = "Run init in a whole checkout, or correct [tool.uv.workspace]."
    raise UsageError(f"{root / 'pyproject.toml'}: the workspace has no member {name}.", fix)


def _members(root: Path, uv: Table) -> list[Path]:
    patterns = uv.get("workspace", {}).get("members", [])
    files = (file for pattern in patterns for file in root.glob(f"{pattern}/pyproject.toml"))
    return sorted(file.parent for file in files)


def _data(folder: Path) -> Table:
    return tomlfile.read(folder / "pyproject.toml", MAX_BYTES).data
