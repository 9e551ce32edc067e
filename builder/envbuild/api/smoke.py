"""`envbuild make` and `envbuild smoke`, which differ in the repairs and the audit."""

import os
from collections.abc import Sequence
from dataclasses import replace

from envbuild.api.result import Result
from envbuild.api.steps import Builder, describe, diagnosed, lock_and_build, with_proof
from envbuild.base.errors import UsageError
from envbuild.base.files import PathLike
from envbuild.base.progress import SILENT, Progress
from envbuild.compat.platforms import runs_here
from envbuild.model.session import ProfileRef, open_session
from envbuild.prove.prover import Prover
from envbuild.runtime import runners, verdicts
from envbuild.runtime.checks import check_environment, check_image
from envbuild.runtime.review import audit_image, with_review


def make(
    profile: ProfileRef,
    *,
    locked: bool = False,
    runner: str | None = None,
    builder: str = "native",
    progress: Progress = SILENT,
) -> Result:
    """Locks if need be, builds, repairs the lock if imports fail, audits and runs the suite.

    Failed checks are in the result, not raised.
    """
    return _in_image(profile, runner, builder, (), locked, progress, audit=True)


def smoke(
    profile: ProfileRef,
    *,
    runner: str | None = None,
    builder: str = "native",
    python: PathLike | None = None,
    only: Sequence[str] = (),
    locked: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Runs the suite in the profile's image or, with `python`, in that environment just as it is."""
    if python is None:
        return _in_image(profile, runner, builder, only, locked, progress, audit=False)
    with open_session(profile, progress) as session:
        if runner or builder != "native":
            raise UsageError("--python runs the suite without an image.", "Leave out --runner and --builder.")
        report = check_environment(session, python, {}, session.profile.hardware.cuda, os.environ, only)
        report = diagnosed(session, report, from_lock=False)
        return Result(session.profile.name, report.packages, report=report)


def _in_image(
    profile: ProfileRef,
    runner: str | None,
    builder: str,
    only: Sequence[str],
    locked: bool,
    progress: Progress,
    audit: bool,
) -> Result:
    if runner in runners.CLUSTERS and builder == "native":
        from envbuild.api.fleet import smoke_fleet

        (run,) = smoke_fleet([profile], runner, only=only, locked=locked, audit=audit, progress=progress)
        if run.error:
            raise run.error
        assert run.result
        return run.result

    with open_session(profile, progress) as session:
        # An image for another processor can still be built and audited.
        audit_only = audit and not (runner or builder == "docker" or runs_here(session.profile.hardware.arch))
        chosen = None if audit_only else runners.choose(session, runner, builder)
        unpack = audit or chosen is None or chosen.needs_files
        build = Builder(session, builder, unpack)
        prover = Prover(session, lambda: chosen, build, skips_built_in=True) if audit and chosen else None
        result, built = lock_and_build(build, locked, prover)
        audited = audit_image(session, built) if audit else None
        report = check_image(session, built, chosen, only)
        report = with_proof(session, report, prover.findings if prover else ())
        report = with_review(report, built.plan, audited)
        if not only:
            verdicts.record(session.cache, built, report, audit)
    name = chosen.name if chosen else None
    return replace(result, image=describe(built, in_docker=name == "docker"), runner=name, report=report)
