"""Which package a module, a file, a class or a compiled symbol belongs to."""

import re
import sys
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

PYTHON = "python"
USER = "user-code"


@cache
def data(name: str) -> dict[str, Any]:
    return tomllib.loads((Path(__file__).with_name("data") / f"{name}.toml").read_text(encoding="utf-8"))


def all_signs() -> list[dict[str, Any]]:
    return [sign for part in ("machine", "packages", "script") for sign in data(f"signs/{part}")["sign"]]


def known_packages() -> list[str]:
    return list(data("names")["packages"])


def package_named(word: str) -> str:
    name: str = canonicalize_name(word).strip("-")
    return str(data("names")["aliases"].get(name, name))


def packages_in(text: str) -> list[str]:
    """The known packages that a text names, in its order."""
    known = set(known_packages())
    words = re.findall(r"[A-Za-z][\w-]{1,40}", re.sub(r"(?i)flash.?attention\S*", "flash-attn", text))
    names = (package_of_module(re.sub(r"-\d.*", "", word)) for word in words)
    return [name for name in dict.fromkeys(names) if name in known]


def packages_spoken_of(text: str) -> list[str]:
    """Those that a text names, and then those whose own words it uses."""
    words = dict.fromkeys(re.findall(r"[A-Za-z_]\w{1,40}", text))
    return list(dict.fromkeys([*packages_in(text), *filter(None, (owner("words", word) for word in words))]))


def package_of_module(module: str) -> str:
    top = module.partition(".")[0]
    if module.startswith("google.protobuf"):
        return "protobuf"
    if top in sys.stdlib_module_names and top not in data("names")["aliases"]:
        return PYTHON
    return owner("modules", top) or package_named(top)


def package_of_path(path: str) -> str:
    """`python` for the standard library, and `user-code` for whatever is not installed."""
    if installed := re.findall(r"(?:site|dist)-packages[>/]+(?:[^/]+\.egg/)?(\w+)", path):
        return package_of_module(installed[-1])
    if re.search(r"<frozen|/lib(?:64)?/python[\d.]+/|/Lib/", path):
        return PYTHON
    if "unsloth_compiled_cache" in path:
        return "unsloth"
    # A checkout, or a path whose start was cut off.
    folders = re.findall(r"(?:^|\.\.\./|/src/|packages/)(\w+)(?=/)|/([\w-]+)/(?=\2/)", path)
    names = (package_named("".join(folder)) for folder in folders)
    return next((name for name in names if name in known_packages()), USER)


def owner(table: str, name: str) -> str | None:
    """The first package in a table of names.toml whose pattern fits the name."""
    patterns: dict[str, str] = data("names")[table]
    return next((package for package, pattern in patterns.items() if re.fullmatch(pattern, name)), None)
