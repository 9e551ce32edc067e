"""How a change of packages is written down: as a command, or as an edit of a profile."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from envbuild.compat.builds import cuda_of_index
from envbuild.net.packages.settings import torch_index


@dataclass(frozen=True)
class PipFixes:
    """An `index` is one of PyTorch's, such as cu128."""

    program: str = "pip"
    options: tuple[str, ...] = ()
    keeps_pins: ClassVar[bool] = False
    """Whether packages that are not named stay as they are."""

    def install(self, *requirements: str, index: str | None = None, force: bool = False) -> str:
        return self._install(["--force-reinstall", *requirements] if force else [*requirements], index)

    def upgrade(self, spans: Mapping[str, str], *held: str) -> str:
        return self._install(["--upgrade", *(name + span for name, span in spans.items()), *held])

    def reinstall(self, *pins: str, index: str | None = None, dependencies: bool = False) -> str:
        flags = ["--force-reinstall"] if dependencies else ["--force-reinstall", "--no-deps"]
        return self._install([*flags, *pins], index)

    def rebuild(self, package: str) -> str:
        return self.reinstall("--no-cache-dir", "--no-build-isolation", package)

    def uninstall(self, *names: str) -> str:
        yes = [] if self.program.startswith("uv") else ["-y"]
        return f"{self.program} {shlex.join(['uninstall', *yes, *self.options, *names])}"

    def chain(self, *steps: str) -> str:
        return " && ".join(filter(None, steps))

    def _install(self, words: list[str], index: str | None = None) -> str:
        source = ["--index-url", torch_index(index)] if index else []
        return f"{self.program} {shlex.join(['install', *self.options, *words, *source])}"


@dataclass(frozen=True)
class ProfileFixes(PipFixes):
    """For an environment made from a lock, where the next build would undo whatever pip did."""

    profile: str = ""
    keeps_pins = True

    def install(self, *requirements: str, index: str | None = None, force: bool = False) -> str:
        cuda = cuda_of_index(index or "")
        hardware = f', and set cuda = "{cuda}" under [hardware]' if cuda else ""
        return f"In the profile, put {', '.join(map(json.dumps, requirements))} in `packages`{hardware}."

    def upgrade(self, spans: Mapping[str, str], *held: str) -> str:
        moves = (f"--upgrade-package={name}" for name in spans)
        return shlex.join(["envbuild", "lock", self.profile, *moves])

    def reinstall(self, *pins: str, index: str | None = None, dependencies: bool = False) -> str:
        return ""  # The same files again, which a lock gives anyway.

    def uninstall(self, *names: str) -> str:
        return ""

    def chain(self, *steps: str) -> str:
        return " ".join(filter(None, steps))
