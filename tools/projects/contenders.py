"""The commands that a user of each tool types."""

import argparse
import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any, Protocol

from uv import find_uv_bin

from bench.measure import Command, call
from projects.results import BUILT, FAILED, LOCKED, REFUSED
from projects.trial import Ended, Trial, last_words

GPU = "A100"


class Contender(Protocol):
    name: str

    def lock(self, trial: Trial, python: str) -> None:
        """From the dependency file to pins. The step that resolves is called `lock`."""

    def build(self, trial: Trial) -> None:
        """From the pins to an environment, and the project's imports in it."""

    def free_space(self) -> None: ...


class Envbuild:
    name = "envbuild"

    def __init__(self, program: Command, caches: Path) -> None:
        self._program = program
        self._caches = caches
        self._env = os.environ | {
            "ENVBUILD_CACHE_DIR": str(caches / self.name),
            "ENVBUILD_REGISTRY": "",
            "PYTHONPATH": "",
        }

    def lock(self, trial: Trial, python: str) -> None:
        """envbuild chooses its own Python."""
        project = trial.project
        written = self._step(trial, "init", "--gpu", GPU, "--from", project.path, *project.arguments)
        profile = tomllib.loads((trial.copy / written["path"]).read_text(encoding="utf-8"))
        trial.result.python = profile.get("python", "")
        self._step(trial, "lock")
        trial.result.outcome = LOCKED

    def build(self, trial: Trial) -> None:
        made = self._step(trial, "make")
        trial.result.outcome = FAILED if made["verdict"] == "failed" else BUILT
        errors = [finding for finding in made.get("findings", []) if finding["severity"] == "error"]
        trial.result.message = "\n".join(map(_cause_and_fix, errors))
        run = ("run", "--locked", "--volume", f"{trial.check_folder}:{trial.check_folder}:ro")
        trial.check_imports([*self._program, *run, trial.project.name, "--", "python"], self._env)

    def free_space(self) -> None:
        call([*self._program, "cache", "prune", "--all"], self._caches, self._env)

    def _step(self, trial: Trial, command: str, *arguments: str) -> dict[str, Any]:
        done = trial.run(
            command, [*self._program, command, trial.project.name, *arguments, "--json"], self._env
        )
        try:
            printed: dict[str, Any] = json.loads(done.stdout)
        except ValueError:
            raise Ended(FAILED, last_words(done)) from None
        trial.result.packages = printed.get("packages") or trial.result.packages
        trial.result.repairs = printed.get("repairs") or trial.result.repairs
        if "error" in printed:
            raise Ended(REFUSED, _cause_and_fix(printed["error"]))
        return printed


def _cause_and_fix(problem: dict[str, str]) -> str:
    return f"{problem['cause']}\n{problem['fix']}".strip()


class Uv:
    name = "uv"
    _PINS = "uv-pins.txt"

    def __init__(self, caches: Path) -> None:
        self._program = (find_uv_bin(), "--color=never", "--no-progress", "--no-python-downloads")
        self._caches = caches
        self._env = os.environ | {
            "UV_CACHE_DIR": str(caches / self.name),
            "UV_NO_WRAP": "1",
            "PYTHONPATH": "",
        }

    def lock(self, trial: Trial, python: str) -> None:
        trial.result.python = python
        create: Command = ("venv", "--no-project", "--no-config", "--python", python, trial.scratch / "venv")
        trial.output("venv", [*self._program, *create], self._env)
        path = Path(trial.project.path)
        if path.name == "uv.lock":
            resolve: Command = ("export", "--frozen", "--no-dev", "--no-hashes", "--project", path.parent)
        else:
            resolve = ("pip", "compile", path, "--emit-index-url", "--emit-find-links")
        options: Command = ("--python", self._python(trial), *_extras_and_groups(trial.project.arguments))
        pins = trial.output("lock", [*self._program, *resolve, *options], self._env, otherwise=REFUSED)
        (trial.copy / self._PINS).write_text(pins)
        trial.result.packages = dict(re.findall(r"^([\w.-]+)==(\S+)", pins, re.MULTILINE))
        trial.result.outcome = LOCKED

    def build(self, trial: Trial) -> None:
        python = self._python(trial)
        trial.output("install", [*self._program, "pip", "sync", "--python", python, self._PINS], self._env)
        trial.result.outcome = BUILT
        # As in an image, the imports see nothing of the user's shell or home.
        env = {"PATH": f"{python.parent}:{os.defpath}", "HOME": str(trial.scratch), "LANG": "C.UTF-8"}
        trial.check_imports([python], env)

    def free_space(self) -> None:
        call([*self._program, "cache", "clean"], self._caches, self._env)

    def _python(self, trial: Trial) -> Path:
        return trial.scratch / "venv" / "bin" / "python"


def _extras_and_groups(init_arguments: tuple[str, ...]) -> list[str]:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--extra", action="append", default=[])
    parser.add_argument("--group", action="append", default=[])
    chosen, _ = parser.parse_known_args(init_arguments)
    return [f"--{option}={name}" for option, names in vars(chosen).items() for name in names]
