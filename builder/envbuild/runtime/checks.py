"""Running this release's smoke suite for a profile, in its image or in an environment that exists."""

import base64
import os
import shutil
import zlib
from collections.abc import Mapping, Sequence

from envbuild.base import files
from envbuild.base.errors import UsageError
from envbuild.image import payload
from envbuild.image.built import Built
from envbuild.image.plan import Plan
from envbuild.model import layout, suite_spec
from envbuild.model.session import Session
from envbuild.reports import Check, Report
from envbuild.runtime.process import run_process
from envbuild.runtime.protocol import Runner
from envbuild.runtime.suite import run_suite

# Every runner can pass an argument, where only some can mount a file. Linux allows 128 kB in one.
_UNPACK_AND_RUN = """import base64, os, sys, tempfile, zlib
with tempfile.NamedTemporaryFile(prefix="envbuild-smoke-", delete=False) as file:
    file.write(zlib.decompress(base64.b64decode(sys.argv[1])))
os.execv(sys.executable, [sys.executable, file.name, *sys.argv[2:]])"""


def suite_command(plan: Plan) -> list[str]:
    """Starts this release's suite in the plan's image, whose lock may pin another."""
    suite = payload.suite()
    if suite == plan.payload.suite:
        return [layout.SUITE]
    packed = base64.b64encode(zlib.compress(suite)).decode()
    return [f"{layout.VENV}/bin/python", "-I", "-c", _UNPACK_AND_RUN, packed]


def check_image(session: Session, built: Built, runner: Runner | None, only: Sequence[str] = ()) -> Report:
    """Without a runner, the image is for another processor than this machine's."""
    profile, progress = session.profile, session.progress
    if runner is None:
        reason = f"The image is for {profile.hardware.arch.name}, and this machine is not."
        return Report(
            profile.name, "built", f"No check ran. {reason}", (Check("suite", "not-run", "cpu", reason),)
        )
    progress.note(f"Running the smoke suite of {profile.name}")
    return run_suite(suite_command(built.plan), lambda job: runner.run(built, job, progress), progress, only)


def check_environment(
    session: Session,
    python: files.PathLike,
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
