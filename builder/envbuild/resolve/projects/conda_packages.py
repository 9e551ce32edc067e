"""conda's packages, as PyPI's."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError

from envbuild.base.errors import UsageError
from envbuild.resolve.projects.addresses import hosts_only
from envbuild.resolve.projects.declared import Declared, Dependency
from envbuild.resolve.projects.lines import read_line

_STATE_CUDA = ("pytorch-cuda", "cuda-version", "cudatoolkit", "cuda-toolkit", "cuda")
_FROM_PIP = "pypi_0"
_WHOLE_BUILD = re.compile(r"[\w.]*_\d+(_\w+)?|\d+")
_PYTHON_BUILD = re.compile(r"py(\d|h|_)|(^|_)py")


@dataclass(frozen=True)
class _Spec:
    name: str
    versions: str
    build: str


def add(lines: Iterable[str], declared: Declared) -> None:
    specs = [_spec(line, declared.path) for line in lines]
    others = []
    for spec in specs:
        if spec.name == "python":
            declared.made_with_python = _versions(spec, declared)
        elif not _is_python(spec):
            others.append(spec.name)
        elif spec.name != "pip" or spec.versions:
            declared.dependencies.append(_dependency(spec, specs, declared))
    if others := [name for name in others if name != "pytorch-cuda"]:
        declared.remarks.leave_out(
            f"{', '.join(others)} ({declared.path})",
            "These are not Python packages, and wheels bring most libraries with them, CUDA's too.",
            'For a program or a library that you need, add Debian\'s package, as in apt = ["ffmpeg"].',
        )


@cache
def _names() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("conda_names.toml").read_text(encoding="utf-8"))


def _spec(line: str, path: Path) -> _Spec:
    if from_pip := re.fullmatch(rf"([\w.-]+)=([^=]+)={_FROM_PIP}", line):
        return _Spec(from_pip[1], "==" + from_pip[2].replace("-cu", "+cu"), _FROM_PIP)
    try:
        spec = MatchSpec(line)
        return _Spec(spec.name.normalized, spec.version or "", spec.build or "")
    except (InvalidMatchSpecError, AttributeError):
        fix = "Write one package per item, as in numpy=1.26."
        raise UsageError(f"{path}: {hosts_only(line)!r} is not a conda package.", fix) from None


def _is_python(spec: _Spec) -> bool:
    if spec.build == _FROM_PIP or spec.name in _names()["renamed"]:
        return True
    if re.fullmatch(_names()["not-python"], spec.name, re.VERBOSE):
        return False
    return not _WHOLE_BUILD.fullmatch(spec.build) or bool(_PYTHON_BUILD.search(spec.build))


def _dependency(spec: _Spec, specs: list[_Spec], declared: Declared) -> Dependency:
    renamed = {} if spec.build == _FROM_PIP else _names()["renamed"]
    found = read_line(renamed.get(spec.name, spec.name), declared.path.parent, str(declared.path))
    found = replace(found, versions=_versions(spec, declared))
    if spec.build == _FROM_PIP:
        return found
    if spec.name == "faiss-gpu":
        declared.remarks.notes.append(
            "faiss-gpu became faiss-cpu, since its makers have no GPU build on PyPI."
        )
    if found.name in _names()["longer-versions"] and re.fullmatch(r"[\d.]+", found.pin):
        found = replace(found, versions=f"=={found.pin}.*")
    return replace(found, build=_torch_build(spec, specs)) if found.name == "torch" else found


def _versions(spec: _Spec, declared: Declared) -> str:
    clauses = []
    for clause in spec.versions.split(",") if spec.versions not in ("", "*") else []:
        clause = re.sub(r"^(\d+\.\d+\.\d+\w*(\.\w+)*)\.\*$", r"\1", clause)  # Three numbers name one release.
        clauses.append(f"=={clause}" if clause[0].isdigit() else clause)
    try:
        return str(SpecifierSet(",".join(clauses)))
    except InvalidSpecifier:
        what = f"the versions {spec.versions} of {spec.name} ({declared.path})"
        declared.remarks.leave_out(what, "pip has no such form.", "Add a range to its line in packages.")
        return ""


def _torch_build(torch: _Spec, specs: list[_Spec]) -> str:
    """conda picks the build of its own torch by the CUDA package beside it."""
    if own := re.search(r"cuda(\d+)\.?(\d)", torch.build):
        return f"cu{own[1]}{own[2]}"
    versions = {spec.name: spec.versions for spec in specs}
    for name in _STATE_CUDA:
        if cuda := re.fullmatch(r"(?:==)?(\d+)\.(\d)(\.[\d.*]+)?", versions.get(name, "")):
            return f"cu{cuda[1]}{cuda[2]}"
    return ""
