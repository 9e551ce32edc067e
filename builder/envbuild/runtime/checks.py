"""Running this release's smoke suite for a profile, in its image or in an environment that exists."""

import os
import shutil
from collections.abc import Mapping, Sequence

from envbuild.base import files
from envbuild.base.errors import UsageError
from envbuild.image import payload
from envbuild.model import suite_spec
from envbuild.model.session import Session
from envbuild.reports import Report
from envbuild.runtime.process import run_process
from envbuild.runtime.suite import run_suite


def check_environment(
    session: Session,
    python: str | os.PathLike[str],
    packages: Mapping[str, str],
    cuda: str | None,
    env: Mapping[str, str],
    only: Sequence[str] = (),
) -> Report:
    """`packages` are the locked versions, if there is a lock. One that the environment lacks is a failure."""
    executable = shutil.which(os.path.expanduser(python))
    if executable is None:
        raise UsageError(f"{python} is not a program.", "Give the path of a Python, as in .venv/bin/python.")
    folder = session.cache.scratch()
    suite = folder / "envbuild-smoke"
    files.write(suite, payload.suite())
    for path, data in suite_spec.spec_files(session.profile, packages, cuda, str(folder)).items():
        files.write(folder / path, data)
    command = [executable, str(suite), "--spec", str(folder / suite_spec.NAME)]
    session.progress.note(f"Running the smoke suite of {session.profile.name}")
    return run_suite(command, lambda job: run_process(job.command, job, env), session.progress, only)
