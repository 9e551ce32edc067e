"""Diagnosing pasted text, or an environment that exists."""

import os
from dataclasses import replace
from typing import BinaryIO

from envbuild.base.errors import explained
from envbuild.base.progress import SILENT, Progress
from envbuild.doctor.consultation import Consultation, examine_text


def diagnose_text(source: str | BinaryIO) -> Consultation:
    """Reads logs, package lists and prose, given as text or as an open file. It needs no network."""
    with explained():
        return examine_text(source)


def diagnose_environment(
    python: str | os.PathLike[str] | None = None, *, smoke: bool = False, progress: Progress = SILENT
) -> Consultation:
    """Examines a Python's packages and this machine, and with `smoke` also runs the suite there.

    The default is the Python of the active virtual or conda environment, else the one that runs envbuild.
    """
    # The audit and the suite take longer to import than a text takes to diagnose.
    from envbuild.doctor.environment import Environment

    with explained():
        environment = Environment(python)
        executable = environment.python.executable
        progress.note(f"Examining {executable}")
        if not smoke:
            return environment.examine(None)

        from envbuild.api.smoke import smoke as run_smoke
        from envbuild.environments.here.machine import default_profile

        profile = replace(default_profile(), packages=())
        return environment.examine(run_smoke(profile, python=executable, progress=progress).report)
