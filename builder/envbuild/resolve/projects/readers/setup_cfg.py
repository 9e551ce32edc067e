"""setup.cfg."""

import configparser
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.base.errors import UsageError
from envbuild.base.text import read_text
from envbuild.resolve.projects.declared import MAX_BYTES, Declared, Dependency
from envbuild.resolve.projects.lines import read_lines
from envbuild.resolve.projects.readers import requirements_txt


def read(path: Path) -> Declared:
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, delimiters=("=",), allow_no_value=True
    )
    try:
        parser.read_string(read_text(path, MAX_BYTES))
    except configparser.Error:
        raise UsageError(f"{path} is not in the form of a setup.cfg.", "Correct it.") from None

    def section(name: str) -> dict[str, str]:
        items = parser.items(name) if parser.has_section(name) else []
        return {key.replace("-", "_"): value or "" for key, value in items}

    options = section("options")
    declared = Declared(path, canonicalize_name(section("metadata").get("name", "")))
    declared.requires_python = options.get("python_requires", "").strip()
    declared.dependencies = _list(options.get("install_requires", ""), declared)
    for name, text in section("options.extras_require").items():
        declared.extras[canonicalize_name(name)] = _list(text, declared)
    return declared


def _list(text: str, declared: Declared) -> list[Dependency]:
    if not text.strip().startswith("file:"):
        return read_lines(text.splitlines() if "\n" in text else text.split(";"), declared.path)
    found: list[Dependency] = []
    for file in text.strip().removeprefix("file:").split(","):
        requirements_txt.include(declared.path.parent / file.strip(), declared, found, set())
    return found
