"""What the metadata of the installed packages says about their modules."""

from __future__ import annotations

import csv
import os
import re
from collections import Counter
from functools import cached_property

from .. import inventory
from ..spec import normalise

_MAIN_SHARE = 0.05
"""A module with this much of a package's code is one of its main parts."""
_NOT_FOR_USERS = re.compile(
    r"_.*|tests?|testing|conftest|docs?|examples?|samples?|demos?|benchmarks?|scripts|setup|build"
    r"|contrib|experimental|deprecated|legacy|vendor(ed)?|third_?party|extern(als?)?|distutils"
)
_MODULE_FILE = re.compile(r"((?:\w+/)*\w+)(?:\.py|(?:\.[\w-]+)?\.so)")


class Installed:
    def __init__(self) -> None:
        self._distributions = inventory.distributions()

    def __contains__(self, package: str) -> bool:
        return package in self._distributions

    def requirements(self, package: str, optional: bool = False) -> list[str]:
        """With `optional`, those of its extras too."""
        lines = self._distributions[package].requires or []
        wanted = [line for line in lines if optional or not re.search(r";.*\bextra\b", line)]
        return list(dict.fromkeys(normalise(re.split(r"[^\w.-]", line)[0]) for line in wanted))

    def modules(self, package: str) -> tuple[list[str], list[str]]:
        """The modules that users import the package by, and then their main parts."""
        files = self._code(package)
        folders = {path[:-1] for path in files if path[-1] == "__init__"}
        tops: Counter[tuple[str, ...]] = Counter()
        parts: Counter[tuple[str, ...]] = Counter()
        for path, size in files.items():
            # The folders of a namespace package have no __init__.
            depth = next((n for n in range(1, len(path)) if path[:n] in folders), len(path))
            if not any(map(_NOT_FOR_USERS.fullmatch, path[:depth])):
                tops[path[:depth]] += size
                if not _NOT_FOR_USERS.fullmatch(path[depth] if path[depth:] else "_"):
                    parts[path[: depth + 1]] += size
        chosen = [top for top in tops if normalise("-".join(top)) == package] or _main(tops)
        own_parts = Counter({part: size for part, size in parts.items() if part[:-1] in chosen})
        names = sorted(map(".".join, chosen))
        main = [".".join(part) for part in _main(own_parts) if part in folders]
        shown = re.findall(r"(?m)^\W*(?:from|import) (\w+(?:\.\w+)+)", self.description(package))
        shown = [module for module in shown if module.startswith(tuple(f"{name}." for name in names))]
        return names, sorted({*main, *shown})

    def has_code(self, package: str) -> bool:
        return bool(self._code(package))

    def description(self, package: str) -> str:
        return self._distributions[package].read_text("METADATA") or ""

    def owner(self, file: str) -> str | None:
        return self._owners.get(os.path.normpath(file))

    def named_in(self, text: str) -> list[str]:
        words = (normalise(word) for word in re.findall(r"[A-Za-z][\w-]{2,}", text))
        return [word for word in dict.fromkeys(words) if word in self]

    @cached_property
    def _owners(self) -> dict[str, str]:
        owners = {}
        for package, distribution in self._distributions.items():
            folder = os.path.normpath(str(distribution.locate_file("")))
            owners.update({f"{folder}/{path}": package for path in self._files(package)})
        return owners

    def _code(self, package: str) -> dict[tuple[str, ...], int]:
        """The size of each module, by its path. A binary counts as small, since its size says nothing."""
        code = {}
        for file, size in self._files(package).items():
            match = _MODULE_FILE.fullmatch(file)
            if match and (file.endswith(".py") or not os.path.basename(file).startswith("lib")):
                code[tuple(match[1].split("/"))] = 1 + (size if file.endswith(".py") else 0)
        return code

    def _files(self, package: str) -> dict[str, int]:
        """Read from RECORD itself, since `Distribution.files` takes seconds on a large environment."""
        distribution = self._distributions[package]
        record = distribution.read_text("RECORD")
        if record is None:
            return {str(file): file.size or 0 for file in distribution.files or ()}
        rows = filter(None, csv.reader(record.splitlines()))
        return {row[0]: int(row[-1]) if row[-1].isdigit() else 0 for row in rows}


def _main(sizes: Counter[tuple[str, ...]]) -> list[tuple[str, ...]]:
    least = _MAIN_SHARE * sum(sizes.values())
    return [path for path, size in sizes.items() if size >= least]
