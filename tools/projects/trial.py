"""One tool's try at one project: commands in a scratch copy, timed, under one limit."""

import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bench.measure import Command
from envbuild.base.errors import redact
from projects import imports
from projects.listing import Project
from projects.results import FAILED, TIMED_OUT, Result

INTERRUPTED = threading.Event()
_LOG_LINES = 400
_GRACE_S = 10


class Ended(Exception):
    """The trial can go no further."""

    def __init__(self, outcome: str, message: str) -> None:
        self.outcome = outcome
        self.message = redact(message.strip())


class Trial:
    def __init__(self, project: Project, scratch: Path, limit_s: float) -> None:
        self.project = project
        self.scratch = scratch
        self.copy = Path(shutil.copytree(project.tree, scratch / project.name, symlinks=True))
        # Outside the copy, whose files may be inputs of the lock.
        self.check_folder = scratch / ".import-check"
        self.result = Result()
        self._deadline = time.monotonic() + limit_s

    def run(self, step: str, command: Command, env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
        start = time.perf_counter()
        with subprocess.Popen(
            command,
            cwd=self.copy,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            process_group=0,
        ) as process:
            try:
                output, errors = self._wait(process, step)
            finally:
                self.result.seconds[step] = round(time.perf_counter() - start, 2)
                _end(process)
        self.result.log += redact(errors).splitlines()[-_LOG_LINES:]
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def output(self, step: str, command: Command, env: Mapping[str, str], otherwise: str = FAILED) -> str:
        """What the command prints. If it fails, the trial ends with the outcome `otherwise`."""
        done = self.run(step, command, env)
        if done.returncode:
            raise Ended(otherwise, last_words(done))
        return done.stdout

    def check_imports(self, python: Command, env: Mapping[str, str]) -> None:
        def run_python(arguments: Sequence[str]) -> str:
            return self.output("imports", [*python, *arguments], env)

        self.result.imports = imports.check(self.project.tree, self.check_folder, run_python)

    def _wait(self, process: subprocess.Popen[str], step: str) -> tuple[str, str]:
        while time.monotonic() < self._deadline:
            if INTERRUPTED.is_set():
                raise KeyboardInterrupt
            with suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=1)
        raise Ended(TIMED_OUT, f"The time ran out in the step `{step}`.")


def last_words(done: subprocess.CompletedProcess[str]) -> str:
    return done.stderr[-4000:] or f"The command ended with status {done.returncode}."


def _end(process: subprocess.Popen[str]) -> None:
    """Ends the command and all that it started, after a chance to clean up."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
        os.killpg(process.pid, signal.SIGKILL)
