"""What the user's own code imports."""

import ast
import os
import subprocess
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path

from envbuild.base.errors import UsageError

MAX_FILES = 20_000
MAX_TARGETS = 4000
_MOST_DATED = 20
_MAX_FILE_BYTES = 1 << 20
_NOT_THE_JOB = {
    *("test", "tests", "doc", "docs", "example", "examples", "benchmark", "benchmarks", "build", "dist"),
    *("third_party", "vendor", "legacy", "deprecated", "node_modules", "site-packages", "__pycache__"),
    *("setup.py", "conftest.py", "noxfile.py"),
}


def targets(paths: Sequence[Path]) -> list[str]:
    """`module` or `module:name`, for each import of others' code that a file makes whenever it is loaded."""
    found = {target for _, target in _imports(paths)}
    if len(found) > MAX_TARGETS:
        fix = "Name smaller folders in the profile's imports."
        raise UsageError(f"Your code imports more than {MAX_TARGETS} different names.", fix)
    return sorted(found)


def written(paths: Sequence[Path], target: str) -> date | None:
    """When a file that imports the target last changed, by git or else by the file's own time."""
    files = {file for file, imported in _imports(paths) if imported == target}
    seconds = max(map(_last_change, sorted(files)[:_MOST_DATED]), default=None)
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).date()


def _last_change(file: Path) -> float:
    command = [
        "git",
        "--literal-pathspecs",
        "log",
        "-1",
        "--no-show-signature",
        "--format=%ct",
        "--",
        file.name,
    ]
    with suppress(OSError, ValueError):
        return int(subprocess.run(command, cwd=file.parent, capture_output=True, check=False).stdout)
    return file.stat().st_mtime


def _imports(paths: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist.", "Correct the profile's imports.")
        root = path if path.is_dir() else path.parent
        for file in _files(path):
            # A script finds modules beside itself, and the project's own from the top.
            folders = {file.parent, root, root / "src", *(p for p in file.parents if p.is_relative_to(root))}
            yield from ((file, target) for target in _imported(file) if _is_foreign(target, folders))


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files: list[Path] = []
    for folder, folders, names in os.walk(path):
        if "pyvenv.cfg" in names or "conda-meta" in folders:
            folders.clear()
            continue
        folders[:] = filter(_is_wanted, folders)
        files += [Path(folder, name) for name in names if name.endswith(".py") and _is_wanted(name)]
        if len(files) > MAX_FILES:
            fix = "Name smaller folders in the profile's imports."
            raise UsageError(f"{path} has more than {MAX_FILES} Python files.", fix)
    return files


def _is_wanted(name: str) -> bool:
    return name.lower() not in _NOT_THE_JOB and not name.startswith((".", "test_"))


def _imported(file: Path) -> Iterator[str]:
    """A file that this Python cannot parse, such as a template, imports nothing."""
    try:
        if not file.is_file() or file.stat().st_size > _MAX_FILE_BYTES:
            return
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(file.read_bytes()).body
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            for alias in statement.names:
                yield statement.module if alias.name == "*" else f"{statement.module}:{alias.name}"


def _is_foreign(target: str, folders: set[Path]) -> bool:
    top = target.partition(":")[0].partition(".")[0]
    if top in sys.stdlib_module_names:
        return False
    return not any(
        (folder / top / "__init__.py").exists() or (folder / f"{top}.py").exists() for folder in folders
    )
