"""The recorded stacks: what to install, and which of the probe's steps failed when it was last run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from envbuild.base.errors import UsageError

RECORDS = Path(__file__).with_name("stacks.toml")


@dataclass(frozen=True)
class Record:
    id: str
    requirements: tuple[str, ...]
    steps: tuple[str, ...]
    fails: Mapping[str, str]

    @property
    def pins(self) -> dict[str, str]:
        return dict(line.split("==") for line in self.requirements if "==" in line)


def read(path: Path = RECORDS) -> list[Record]:
    try:
        return [
            Record(name, tuple(row["install"].split()), tuple(row.get("steps", ())), row.get("fails", {}))
            for name, row in tomlkit.parse(path.read_text(encoding="utf-8")).unwrap().items()
        ]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        fix = 'Each stack is a table with install = "name==version ...".'
        raise UsageError(f"{path} cannot be read as stacks: {error!r}", fix) from error


def write_failures(path: Path, stack: str, fails: Mapping[str, str]) -> None:
    document: Any = tomlkit.parse(path.read_text(encoding="utf-8"))
    document[stack].pop("fails", None)
    for step, error in fails.items():
        document[stack].append(tomlkit.key(["fails", step]), error)
    path.write_text(tomlkit.dumps(document), encoding="utf-8")
