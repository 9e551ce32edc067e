"""What `conda list --export` and `conda list --explicit` write."""

import re
from pathlib import Path

from envbuild.base.text import read_text
from envbuild.resolve.projects import conda_packages
from envbuild.resolve.projects.declared import MAX_BYTES, Declared
from envbuild.resolve.projects.lines import without_comment

_ADDRESS = re.compile(r".*/([^/]+)-([^-/]+)-([^-/]+)\.(?:conda|tar\.bz2)(?:#.*)?")


def read(path: Path) -> Declared:
    lines = map(without_comment, read_text(path, MAX_BYTES).splitlines())
    specs = [_ADDRESS.sub(r"\1=\2=\3", line) for line in lines if line and line != "@EXPLICIT"]
    declared = Declared(path, is_lock=True)
    conda_packages.add(specs, declared)
    declared.pins += declared.dependencies
    return declared
