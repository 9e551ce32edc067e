"""pip's requirements files, whether written by hand, frozen or compiled."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.base.errors import UsageError
from envbuild.base.text import read_text
from envbuild.resolve.projects import freezes
from envbuild.resolve.projects.declared import MAX_BYTES, Declared, Dependency
from envbuild.resolve.projects.lines import read_line, without_comment

MAX_FILES = 64
_OPTION = re.compile(r"(--[\w-]+|-\w)[ =]*(.*)")
_INDEXES = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links")
_VARIABLE = re.compile(r"\$\{(?!PROJECT_ROOT\})(\w+)\}")
_NO_SECRET = re.compile(r"\d+(\.\d+)+[\w.+*]{0,12}|cu\d+|cpu")
_COMPILED_WITH = re.compile(
    r"pip-compile with python (3\.\d+)|^#.* --python-version[= ](3\.\d+)", re.I | re.M
)
_VIA = re.compile(r"#\s+via\b(.*)", re.DOTALL)


@dataclass
class _Line:
    number: int
    text: str
    comments: list[str] = field(default_factory=list)
    """The comment at its end, and the indented ones below it."""


def read(path: Path) -> Declared:
    declared = Declared(path)
    include(path, declared, declared.dependencies, set())
    freezes.recognise(declared)
    return declared


def read_lines(text: str, declared: Declared) -> None:
    """Adds lines that stand inside another kind of file."""
    for line in _lines(text):
        _add(line, declared.path, str(declared.path), declared, declared.dependencies, set())


def include(path: Path, declared: Declared, into: list[Dependency], seen: set[tuple[Path, bool]]) -> None:
    key = (path.resolve(), into is declared.constraints)
    if key in seen:
        return
    seen.add(key)
    declared.included.append(path)
    if len(seen) > MAX_FILES:
        raise UsageError(f"{path}: more than {MAX_FILES} files include one another.", "Merge some.")
    text = read_text(path, MAX_BYTES)
    if compiled := _COMPILED_WITH.search(text[:2000]):
        declared.made_with_python = f"=={compiled[1] or compiled[2]}.*"
    for line in _lines(text):
        _add(line, path, f"{path}:{line.number}", declared, into, seen)


def _lines(text: str) -> Iterator[_Line]:
    line, continued = _Line(0, ""), False
    for number, raw in enumerate(text.splitlines(), 1):
        words = " ".join(without_comment(raw).split())
        if words and not continued:
            if line.text:
                yield line
            line = _Line(number, "")
        if "#" in raw and (words or raw[0].isspace()):
            line.comments.append(raw[raw.index("#") :])
        line.text += words.removesuffix("\\")
        continued = words.endswith("\\")
    if line.text:
        yield line


def _add(
    line: _Line,
    file: Path,
    where: str,
    declared: Declared,
    into: list[Dependency],
    seen: set[tuple[Path, bool]],
) -> None:
    text = _VARIABLE.sub(_harmless_value, line.text.strip())
    option = _OPTION.fullmatch(text)
    flag, value = (option[1], option[2]) if option else ("", text)
    value, *own_options = re.split(r"\s+(?=--[a-z]|-C)", value)
    value = value.strip("\"'") if flag else value
    if flag in _INDEXES:
        declared.indexes.append(value)
    elif flag in ("-r", "--requirement", "-c", "--constraint"):
        target = declared.constraints if flag in ("-c", "--constraint") else into
        if "://" in value or "${" in value:
            fix = "Save a copy of that file beside this one, and name the copy there."
            declared.remarks.leave_out(f"{flag} {value} ({where})", "It is not a file here.", fix)
        elif (included := file.parent / value.replace("\\", "/")).is_file():
            include(included, declared, target, seen)
        else:
            raise UsageError(f"{where}: {included} is not a file.", "Correct the path, or remove the line.")
    elif flag not in ("", "-e", "--editable"):
        _leave_out_option(flag, where, declared)
    elif unset := _VARIABLE.search(re.sub(r"(?<=://)[^/]*@|\?\S*", "", value)):
        why = f"It depends on the variable {unset[1]}."
        declared.remarks.leave_out(
            f"the line at {where}", why, "Add it to packages, with the value written out."
        )
    else:
        dependency = _from_project_root(read_line(value, file.parent, where), file)
        into.append(replace(dependency, via=_via(line)))
    for own in own_options:
        name, *rest = re.split(r"[ =]+", own, maxsplit=1)
        if name in _INDEXES and rest:
            declared.indexes.append(rest[0])
        else:
            _leave_out_option(name if name.startswith("--") else name[:2], where, declared)


def _harmless_value(variable: re.Match[str]) -> str:
    """Only a version or a build's label is filled in, since any other value may be a credential."""
    value = os.environ.get(variable[1], "")
    return value if _NO_SECRET.fullmatch(value) else variable[0]


def _leave_out_option(flag: str, where: str, declared: Declared) -> None:
    if flag in ("--hash", "--require-hashes"):
        fix = "The lock records a hash for every file that it takes."
        declared.remarks.leave_out("the hashes", "A profile holds none.", fix)
    else:
        fix = "To take a pre-release, pin it." if flag == "--pre" else "Put it in your uv or pip settings."
        declared.remarks.leave_out(f"the option {flag} ({where})", "A profile holds no options of pip.", fix)


def _via(line: _Line) -> frozenset[str]:
    """pip-compile and uv say below each pin what asked for it: a package, or a file of the user's."""
    via = _VIA.search("\n".join(line.comments))
    entries = (entry.strip() for entry in re.split(r"[#,]", via[1] if via else ""))
    return frozenset(canonicalize_name(entry) for entry in entries if entry and not entry.startswith("-c"))


def _from_project_root(dependency: Dependency, file: Path) -> Dependency:
    """pip starts a path from the folder that it runs in, which is often above the file's own."""
    if dependency.path is None or not dependency.path.is_relative_to(file.parent):
        return dependency
    relative = dependency.path.relative_to(file.parent)
    folder, here = file.parent.resolve(), Path.cwd()
    roots = [folder, *(above for above in folder.parents if above.is_relative_to(here))]
    roots += [above.parent for above in (folder, folder.parent) if above.name.startswith("requirements")]
    for root in roots:
        path = root / relative
        if path.is_file() or (path / "pyproject.toml").is_file() or (path / "setup.py").is_file():
            return replace(dependency, path=path)
    return dependency
