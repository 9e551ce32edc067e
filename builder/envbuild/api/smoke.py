"""Running the smoke suite, in an image or in an environment that exists."""

import os
from collections.abc import Sequence
from dataclasses import replace

from envbuild.api.audit import audit_image, with_audit
from envbuild.api.build import build_image, describe
from envbuild.api.list import failed_audit, record_verdict
from envbuild.api.result import Result
from envbuild.api.steps import diagnosed
from envbuild.base.errors import UsageError
from envbuild.base.progress import SILENT, Progress
from envbuild.compat.platforms import runs_here
from envbuild.image.built import Built
from envbuild.model import layout
from envbuild.model.session import ProfileRef, Session, open_session
from envbuild.reports import Check, Report
from envbuild.runtime import runners
from envbuild.runtime.checks import check_environment
from envbuild.runtime.protocol import Runner
from envbuild.runtime.suite import run_suite


def make(
    profile: ProfileRef,
    *,
    locked: bool = False,
    runner: str | None = None,
    builder: str = "native",
    progress: Progress = SILENT,
) -> Result:
    """Locks if need be, builds, audits and runs the suite. Failed checks are in the result, not raised."""
    if runner in runners.CLUSTERS and builder == "native":
        return _on_cluster(profile, runner, (), locked, progress, audit=True)
    with open_session(profile, progress) as session:
        foreign = not (runner or builder == "docker" or runs_here(session.profile.hardware.arch))
        chosen = None if foreign else choose_runner(session, runner, builder)
        result, built = build_image(session, builder, locked, unpack=True)
        audited = audit_image(session, built)
        result = _in_image(session, result, built, chosen)
        assert result.report
        result = replace(result, report=with_audit(result.report, audited))
        record_verdict(session.cache, built.plan, result)
        return result


def smoke(
    profile: ProfileRef,
    *,
    runner: str | None = None,
    builder: str = "native",
    python: str | os.PathLike[str] | None = None,
    only: Sequence[str] = (),
    locked: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Runs the suite in the profile's image or, with `python`, in that environment just as it is."""
    if runner in runners.CLUSTERS and builder == "native" and python is None:
        return _on_cluster(profile, runner, only, locked, progress, audit=False)
    with open_session(profile, progress) as session:
        if python is None:
            chosen = choose_runner(session, runner, builder)
            result, built = build_image(session, builder, locked, unpack=chosen.needs_files)
            result = _in_image(session, result, built, chosen, only)
            if not only and not failed_audit(session.cache, built.plan):
                record_verdict(session.cache, built.plan, result)
            return result
        if runner or builder != "native":
            raise UsageError("--python runs the suite without an image.", "Leave out --runner and --builder.")
        report = check_environment(session, python, {}, session.profile.hardware.cuda, os.environ, only)
        return Result(
            session.profile.name, report.packages, report=diagnosed(session, report, from_lock=False)
        )


def _on_cluster(
    profile: ProfileRef, runner: str, only: Sequence[str], locked: bool, progress: Progress, audit: bool
) -> Result:
    from envbuild.api.fleet import smoke_fleet

    (run,) = smoke_fleet([profile], runner, only=only, locked=locked, audit=audit, progress=progress)
    if run.error:
        raise run.error
    assert run.result
    return run.result


def choose_runner(session: Session, runner: str | None, builder: str) -> Runner:
    if builder == "docker" and runner not in (None, "docker"):
        raise UsageError("Only Docker can run an image that Docker built.", "Use --runner docker.")
    return runners.choose(session, "docker" if builder == "docker" else runner)


def _in_image(
    session: Session, result: Result, built: Built, runner: Runner | None, only: Sequence[str] = ()
) -> Result:
    """Without a runner, the image is for another processor than this machine's."""
    if runner is None:
        reason = f"The image is for {session.profile.hardware.arch.name}, and this machine is not."
        report = Report(
            session.profile.name,
            "built",
            f"No check ran. {reason}",
            (Check("suite", "not-run", "cpu", reason),),
        )
        return replace(result, image=describe(built, in_docker=False), report=report)
    report = diagnosed(
        session,
        run_suite(
            [layout.SUITE], lambda task: runner.run(built, task, session.progress), session.progress, only
        ),
    )
    return replace(result, image=describe(built, runner.name == "docker"), runner=runner.name, report=report)
