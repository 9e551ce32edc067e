"""Which reader a file needs."""

import re
from importlib import import_module
from itertools import chain
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import Requirement

from envbuild.base.errors import UsageError
from envbuild.base.text import read_text
from envbuild.resolve.projects.declared import MAX_BYTES, Declared

# By the file's name in lower case. The first that matches counts.
_READERS = {
    r"(.*[._-])?uv\.lock": "uv_lock",
    r"(.*[._-])?poetry\.lock": "poetry_lock",
    r"pylock\.(.*\.)?toml": "pylock",
    r"pipfile(\.lock)?": "pipfile",
    r"(.*[._-])?setup\.py": "setup_py",
    r".*\.cfg": "setup_cfg",
    r".*\.toml": "pyproject",
    r".*\.ya?ml": "environment_yml",
}
_COPY_THEM = "Put the packages that it installs with pip in a requirements.txt, one per line, and pass that."
_FREEZE = "Run `pip freeze > requirements.txt` in its environment, and pass that file."
_UNSUPPORTED = {
    r"(.*\.)?(docker|container)file(\.(?!txt$).*)?": ("a Dockerfile", _COPY_THEM),
    r".*\.ipynb": ("a notebook", _COPY_THEM),
    r".*\.(sh|bash|bat|ps1|def)|makefile": ("a script", _COPY_THEM),
    r"(?!(.*[._-])?setup\.py).*\.py": ("Python code", "Pass the project's folder, or a requirements.txt."),
    r".*\.(md|rst|html|pdf|docx)": ("a document", _COPY_THEM),
    r"pixi\.(toml|lock)|pdm\.lock|conda-lock\.ya?ml": ("another tool's own file", _FREEZE),
    r".*\.(whl|zip|tar\.gz)": ("a package", "Run init without it, and add its path to packages."),
}
_CONDA_LIST = re.compile(r"^(@EXPLICIT|[\w.-]+=[^=\s]+=[\w.]+|# \$ conda create .*)\s*$", re.MULTILINE)


def read_file(path: Path) -> Declared:
    name = path.name.lower()
    if not path.exists():
        raise UsageError(f"{path} is not a file or a folder.", "Check the path.")
    for pattern, (kind, fix) in _UNSUPPORTED.items():
        if re.fullmatch(pattern, name):
            raise UsageError(f"{path} is {kind}, which init does not read.", fix)
    reader = next((reader for pattern, reader in _READERS.items() if re.fullmatch(pattern, name)), None)
    if reader is None:
        reader = "conda_list" if _CONDA_LIST.search(read_text(path, MAX_BYTES)) else "requirements_txt"
    # Imported by name, since some readers need libraries that are slow to load.
    module = import_module(f"envbuild.resolve.projects.readers.{reader}")
    try:
        declared: Declared = module.read(path)
        _check_values(declared)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        detail = f"it lacks the key {error}" if isinstance(error, KeyError) else "a value has the wrong form"
        fix = "Correct it so that its own tool accepts it, or pass a requirements.txt."
        raise UsageError(f"{path} cannot be read: {detail}.", fix) from error
    return declared


def _check_values(declared: Declared) -> None:
    """Readers copy text unseen, and TOML and JSON can have a number or a table in its place."""
    lines = list(chain(*declared.lists, declared.constraints, declared.pins))
    urls = [*declared.indexes, *(url for each in lines for url in (each.url, each.index))]
    texts = [declared.requires_python, *urls, *(each.marker for each in lines)]
    if not all(isinstance(text, str) for text in texts):
        raise TypeError("A value is not text.")
    for url in urls:
        urlsplit(url)
    for each in lines:
        Requirement(f"{each.name or 'unnamed'}{each.versions}")
