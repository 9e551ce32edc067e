"""Reading the TOML files that users keep, with errors that name the file and the line."""

import re
import tomllib
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envbuild.base.errors import UsageError
from envbuild.base.text import read_text


@dataclass(frozen=True)
class TomlFile:
    path: Path
    text: str
    data: dict[str, Any]

    def error(self, cause: str, fix: str, *trail: str) -> UsageError:
        """An error at the place that `trail` leads to: a table, a key, then perhaps a value."""
        position, found = 0, False
        for step in trail:
            word = re.escape(step)
            as_key = rf"""(?:^[ \t\[]*|[{{,.][ \t]*)["']?(?P<at>{word})["']?[ \t]*[=\].]"""
            as_value = rf"""^[^#\n]*?["'](?P<at>{word})["']"""
            for pattern in (as_key, as_value):
                start = self.text.rfind("\n", 0, position) + 1
                if match := re.compile(pattern, re.MULTILINE | re.IGNORECASE).search(self.text, start):
                    position, found = match.start("at"), True
                    break
        line = ":" + str(self.text.count("\n", 0, position) + 1) if found else ""
        return UsageError(f"{self.path}{line}: {cause}", fix)


def read(path: Path, limit: int, fix: str | None = None) -> TomlFile:
    """`fix` is the one remedy for a generated file, which nobody should correct by hand."""
    try:
        return _parse(path, read_text(path, limit))
    except UsageError as error:
        raise UsageError(error.cause, fix or error.fix) from None


def _parse(path: Path, text: str) -> TomlFile:
    try:
        return TomlFile(path, text, tomllib.loads(text))
    except RecursionError:
        raise UsageError(f"{path}: values are nested too deeply.", "Flatten them.") from None
    except ValueError as error:
        at = re.search(r"at line (\d+), column (\d+)", str(error))
        line = int(at[1]) if at else text.rstrip().count("\n") + 1
        found = text.split("\n")[line - 1][int(at[2]) - 1 :][:1] if at else ""
        if not found.isascii() or found == "`":  # Pasted from a page or a chat, and often invisible.
            name = unicodedata.name(found, "character")
            fix = f"Remove the {name} there. Use plain spaces and straight quotes."
        else:
            fix = 'Correct that line. Text goes in straight quotes, as in gpu = "T4".'
        raise UsageError(f"{path}:{line}: not valid TOML: {error}.", fix) from None
