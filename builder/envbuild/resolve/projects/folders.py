"""A project's folder: which of its files to read, and whether it holds code."""

import re
import tempfile
from pathlib import Path

from envbuild.base.text import read_text
from envbuild.resolve.projects.declared import MAX_BYTES
from envbuild.resolve.projects.readers import pyproject

# In order of preference.
_LISTS = (
    r"requirements\.in",
    r"requirements\.txt",
    r"(environment|env|conda)\.ya?ml",
    r"pipfile",
    r"requirements/(base|main|common|requirements|runtime|default|prod|production)\.(in|txt)",
)
_OTHER_LISTS = (r"[^/]*requirements.*\.(in|txt)", r"(environment|conda)[^/]*\.ya?ml")
_LOCKS = (r"uv\.lock", r"poetry\.lock", r"pylock\.toml", r"pipfile\.lock", r"pylock\.[^/]*\.toml")


def package_files(folder: Path) -> list[Path]:
    """The files that make the folder a package, best first. The reader of setup.py reads setup.cfg too."""
    toml = folder / "pyproject.toml"
    found = [toml] if toml.is_file() and pyproject.describes_project(toml) else []
    return found + [path for name in ("setup.py", "setup.cfg") if (path := folder / name).is_file()][:1]


def candidates(folder: Path) -> list[Path]:
    """The files that may name the direct dependencies, best first."""
    found = [*package_files(folder), *_matching(folder, _LISTS)]
    others = other_lists(folder, found)
    toml = folder / "pyproject.toml"
    only_groups = [toml] if toml.is_file() and toml not in found else []
    return found + (others if len(others) == 1 else []) + only_groups


def other_lists(folder: Path, known: list[Path]) -> list[Path]:
    return [path for path in _matching(folder, (*_LISTS, *_OTHER_LISTS)) if path not in known]


def locks(folder: Path) -> list[Path]:
    return _matching(folder, _LOCKS)


def root_of(file: Path) -> Path:
    """The folder of the project that a file belongs to."""
    folder = file.resolve().parent
    for above in (folder, folder.parent):
        if above.name == "requirements":
            return above.parent
    return folder


def as_typed(path: Path) -> Path:
    """From the current folder, if it is inside that."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def has_code(folder: Path) -> bool:
    if folder in (Path.home(), Path(tempfile.gettempdir()), Path("/")):
        return False
    patterns = ("*.py", "[!.]*/*.py", "src/*/*.py")
    return any(path.name != "setup.py" for pattern in patterns for path in folder.glob(pattern))


def python_version(folder: Path) -> str:
    """A specifier for what .python-version names, if that is a version."""
    path = folder / ".python-version"
    text = read_text(path, MAX_BYTES) if path.is_file() else ""
    found = re.search(r"^[ \t]*(?:c?python[-@]?)?(3\.\d+)", text, re.MULTILINE)
    return f"=={found[1]}.*" if found else ""


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    paths = sorted(path for path in (*folder.glob("*"), *folder.glob("requirements/**/*")) if path.is_file())
    names = {path: path.relative_to(folder).as_posix().lower() for path in paths}
    found = (path for pattern in patterns for path in paths if re.fullmatch(pattern, names[path]))
    return list(dict.fromkeys(found))
