"""A folder of projects: `projects.tsv`, and beside it each project's tree under its name.

The columns `name` and `path` (of the dependency file) are needed. `arguments` holds more words for
`envbuild init`, `python` is the version for uv until envbuild has chosen one, and `out_of_reach` says
what a project needs that cannot be had. Other columns are ignored.
"""

import csv
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild.base.errors import UsageError, suggest
from envbuild.base.text import read_text

_LIMIT = 16 << 20
_TORCH_PIN = re.compile(r"""(?<![\w-])torch(?:\s*[=~]=\s*|"\nversion = ")([\d.]+)""")


@dataclass(frozen=True)
class Project:
    name: str
    tree: Path
    path: str
    arguments: tuple[str, ...] = ()
    python: str = ""
    out_of_reach: str = ""


def read(folder: Path, names: Sequence[str] = ()) -> list[Project]:
    """The projects with these names, or all."""
    listing = folder / "projects.tsv"
    rows = csv.DictReader(
        read_text(listing, _LIMIT).splitlines(), delimiter="\t", restval="", quoting=csv.QUOTE_NONE
    )
    if not {"name", "path"} <= set(rows.fieldnames or ()):
        raise UsageError(f"{listing} lacks a column.", "Its first line must have `name` and `path`.")
    every = {row["name"]: _project(folder, row) for row in rows}
    for name in names:
        if name not in every:
            raise UsageError(f"{listing} has no project {name!r}.", suggest(name, every))
    return [project for name, project in every.items() if name in names or not names]


def _project(folder: Path, row: dict[str, str]) -> Project:
    tree = folder / row["name"]
    if not (tree / row["path"]).exists():
        raise UsageError(f"There is no {tree / row['path']}.", f"Put the project's tree in {tree}.")
    arguments = tuple(shlex.split(row.get("arguments", "")))
    python, out_of_reach = row.get("python", ""), row.get("out_of_reach", "")
    return Project(row["name"], tree, row["path"], arguments, python, out_of_reach)


def pinned_torch(project: Project) -> str:
    """The torch that the file plainly pins, if any. Projects that share one run best in a row."""
    file = project.tree / project.path
    found = _TORCH_PIN.search(read_text(file, _LIMIT)) if file.is_file() else None
    return found[1] if found else ""
