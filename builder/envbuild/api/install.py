"""A profile's lock in a virtual environment, with no image."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from envbuild.api.result import Result
from envbuild.base.errors import UsageError
from envbuild.base.files import PathLike, absolute
from envbuild.base.progress import SILENT, Progress
from envbuild.environments import sources
from envbuild.environments.portable import isolated
from envbuild.environments.portable.install_spec import InstallSpec
from envbuild.model.session import ProfileRef, Session, open_session
from envbuild.reports import Report

NO_PROFILE = ("There is no profile to install.", "Name one (see `envbuild list`), or give --bundle.")


def install(
    profile: ProfileRef | None,
    venv: PathLike,
    *,
    bundle: PathLike | None = None,
    python: PathLike | None = None,
    check: bool = True,
    locked: bool = False,
    compile_bytecode: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Installs the lock, the settings and the guards into `venv`, making it if need be, then runs the suite.

    A `bundle` needs no network and no profile. `python` is the one that a new venv is made from.
    """
    folder = absolute(venv)
    chosen = profile if bundle is None else sources.bundled_profile(bundle)
    if chosen is None:
        raise UsageError(*NO_PROFILE)
    with open_session(chosen, progress) as session:
        if bundle is None:
            source = sources.from_lock(session, locked)
        else:
            source = sources.from_bundle(session, bundle, profile, in_place=False)
        isolated.install(source, folder, progress, os.path.expanduser(python or ""), compile_bytecode)
        report = None
        if check:
            report = check_install(session, source.spec, folder / "bin/python", isolated.environment(folder))
    step = "envbuild-smoke --json" if report and report.verdict == "failed" else "python train.py"
    facts = {"Venv": str(folder), "Next": f"envbuild run --venv {shlex.quote(str(folder))} -- {step}"}
    return Result(session.profile.name, source.spec.packages, report=report, facts=facts)


def check_install(session: Session, spec: InstallSpec, python: Path, env: Mapping[str, str]) -> Report:
    from envbuild.api.steps import diagnosed
    from envbuild.runtime.checks import check_environment

    return diagnosed(session, check_environment(session, python, spec.packages, spec.cuda, env))
