"""What a project's source imports from other packages, read without running it."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

_NOT_SOURCE = re.compile(
    r"\..*|tests?|testing|docs?|documentation|examples?|tutorials?|_?vendor(ed)?|(third|3rd)[_-]?party|"
    r"external|site-packages|node_modules|test_.*\.py|.*_test\.py|(conftest|setup|noxfile)\.py",
    re.IGNORECASE,
)

Import = tuple[str, str]
"""A module, and the name that is taken from it, which may be empty."""


def collect(tree: Path) -> list[Import]:
    """The unconditional top-level imports, one for each name, without those of the project's own modules."""
    found = set()
    for file in _source_files(tree):
        found |= {(module, name) for module, name in _imports(file) if not _is_own(module, file, tree)}
    return sorted(found)


def local_names(tree: Path) -> set[str]:
    """Names that may be the project's own modules, if it changes `sys.path` to reach them."""
    return {part for file in tree.rglob("*.py") for part in file.relative_to(tree).with_suffix("").parts}


def _source_files(tree: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(tree):
        folders[:] = [name for name in folders if not _NOT_SOURCE.fullmatch(name)]
        for name in files:
            if name.endswith(".py") and not _NOT_SOURCE.fullmatch(name):
                yield Path(folder, name)


def _imports(file: Path) -> Iterator[Import]:
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(file.read_bytes()).body
    except (SyntaxError, ValueError, OSError):
        return
    for node in body:
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from ((node.module, alias.name) for alias in node.names)


def _is_own(module: str, importer: Path, tree: Path) -> bool:
    top = module.partition(".")[0]
    roots = [tree, tree / "src"]
    is_script = not (importer.parent / "__init__.py").exists()
    if is_script and importer.stem != top:
        roots.append(importer.parent)
    return any((root / f"{top}.py").exists() or (root / top / "__init__.py").exists() for root in roots)
