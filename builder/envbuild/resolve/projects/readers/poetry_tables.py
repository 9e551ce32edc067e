"""[tool.poetry] in a pyproject.toml. poetry-core reads the versions and the markers."""

from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name
from poetry.core.constraints.version import Version, VersionConstraint, VersionRange, parse_constraint
from poetry.core.factory import Factory

from envbuild.base.errors import UsageError
from envbuild.resolve.projects import addresses
from envbuild.resolve.projects.declared import Declared, Dependency
from envbuild.resolve.projects.lines import read_line

Table = dict[str, Any]


def add(poetry: Table, declared: Declared) -> None:
    declared.name = declared.name or canonicalize_name(poetry.get("name", ""))
    sources = [source for source in poetry.get("source", []) if "url" in source]
    declared.indexes += [source["url"] for source in sources if source.get("priority") != "explicit"]
    indexes = {source["name"].lower(): source["url"] for source in sources}

    main = dict(poetry.get("dependencies", {}))
    python = main.pop("python", "*")
    declared.requires_python = declared.requires_python or specifier(parse_constraint(python))
    found = _table(main, indexes, declared)
    if declared.dependencies:
        _enrich([each for each, _ in found], declared)
    else:
        declared.dependencies = [each for each, is_optional in found if not is_optional]
        _add_extras(poetry.get("extras", {}), found, declared)

    groups = {"dev": {"dependencies": poetry["dev-dependencies"]}} if "dev-dependencies" in poetry else {}
    for name, group in (*groups.items(), *poetry.get("group", {}).items()):
        members = _table(group.get("dependencies", {}), indexes, declared)
        declared.groups.setdefault(canonicalize_name(name), []).extend(each for each, _ in members)
    for name, group in poetry.get("group", {}).items():
        for included in group.get("include-groups", []):
            declared.groups[canonicalize_name(name)] += declared.groups[canonicalize_name(included)]


def specifier(constraint: VersionConstraint) -> str:
    """PEP 440 has no "or", so alternatives become the one range that spans them."""
    if constraint.is_any():
        return ""
    if isinstance(constraint, Version):
        return f"=={constraint.text}"
    if "||" not in str(constraint):
        return str(constraint)
    first, *_, last = constraint.flatten()
    span = VersionRange(first.min, last.max, first.include_min, last.include_max)
    gaps = [str(gap) for gap in span.difference(constraint).flatten() if isinstance(gap, Version)]
    clauses = [specifier(span), *(f"!={gap}" for gap in gaps)]
    return ",".join(filter(None, clauses))


def _table(table: Table, indexes: dict[str, str], declared: Declared) -> list[tuple[Dependency, bool]]:
    """Each dependency, and whether it is optional."""
    found = []
    for name, entries in table.items():
        for entry in entries if isinstance(entries, list) else [entries]:
            entry = entry if isinstance(entry, dict) else {"version": entry}
            found.append((_dependency(name, entry, indexes, declared), entry.get("optional", False)))
    return found


def _dependency(name: str, entry: Table, indexes: dict[str, str], declared: Declared) -> Dependency:
    folder, where = declared.path.parent, str(declared.path)
    limits: Table = {key: entry[key] for key in ("version", "python", "platform", "markers") if key in entry}
    try:
        read = Factory.create_dependency(name, limits)
    except ValueError:
        raise UsageError(f"{where}: Poetry cannot read the limits on {name}.", "Correct them.") from None
    if "||" in str(read.constraint):
        declared.remarks.notes.append(f"{name} {entry['version']} became one range, since pip has no 'or'.")
    found = read_line(
        f"{name}[{','.join(entry.get('extras', []))}]{specifier(read.constraint)}", folder, where
    )
    found = found.only_where(str(read.marker))
    subdirectory = entry.get("subdirectory", "")
    if "git" in entry:
        ref = entry.get("rev") or entry.get("tag") or entry.get("branch") or ""
        return replace(found, versions="", url=addresses.git_url(entry["git"], ref, subdirectory))
    if "url" in entry:
        return replace(found, versions="", url=addresses.with_subdirectory(entry["url"], subdirectory))
    if place := entry.get("path") or entry.get("file"):
        return replace(found, versions="", path=folder / place)
    return replace(found, index=indexes.get(entry.get("source", "").lower(), ""))


def _enrich(details: list[Dependency], declared: Declared) -> None:
    """Beside [project] dependencies, Poetry's own table only says where those come from."""

    def placed(dependency: Dependency) -> list[Dependency]:
        sources = [each for each in details if each.name == dependency.name]
        return [dependency.taken_from(each).only_where(each.marker) for each in sources] or [dependency]

    details = [each for each in details if each.has_address or each.index]
    for dependencies in (declared.dependencies, *declared.extras.values()):
        dependencies[:] = [line for each in dependencies for line in placed(each)]


def _add_extras(extras: Table, found: list[tuple[Dependency, bool]], declared: Declared) -> None:
    for extra, names in extras.items():
        wanted = set(map(canonicalize_name, names))
        declared.extras[canonicalize_name(extra)] = [each for each, _ in found if each.name in wanted]
    listed = {each.name for dependencies in declared.lists for each in dependencies}
    for each, _ in found:
        if each.name not in listed:
            why = f"It is optional in {declared.path}, and in no extra."
            declared.remarks.leave_out(str(each), why, "Add it to packages.")
