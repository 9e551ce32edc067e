"""Steps that several commands take."""

from dataclasses import replace
from typing import TYPE_CHECKING

from envbuild.api.result import ImageInfo, Result
from envbuild.base import locations
from envbuild.base.errors import UsageError, suggest
from envbuild.image.built import Built
from envbuild.image.native.build import build_image
from envbuild.image.plan import Plan
from envbuild.model.session import Session
from envbuild.publish.obtain import obtain
from envbuild.resolve.folder import Locked, with_plan

if TYPE_CHECKING:
    from envbuild.image.engine import Engine
    from envbuild.reports import Report

BUILDERS = ("native", "docker")


def result_of(state: Locked, built: Built | None = None, in_docker: bool = False) -> Result:
    name, lock = state.plan.profile.name, state.plan.lock
    image = describe(built, in_docker) if built else None
    return Result(name, lock.packages, locations.outputs(name), state.moved, lock.notes, image)


def describe(built: Built, in_docker: bool) -> ImageInfo:
    image = built.image
    if image is None:
        return ImageInfo(built.id, None, None, None, built.tag)
    return ImageInfo(built.id, image.digest, image.size, len(image.layers), built.tag if in_docker else None)


def lock_and_build(
    session: Session, builder: str, locked: bool, *, unpack: bool = False, may_pull: bool = True
) -> tuple[Result, Built]:
    if builder not in BUILDERS:
        raise UsageError(f"There is no builder named {builder!r}.", suggest(builder, BUILDERS))

    def build(plan: Plan) -> tuple[Built, dict[str, str]]:
        if builder == "docker":
            from envbuild.image.docker_build import build_with_docker

            return build_with_docker(plan, session.store, session.progress), {}
        if not may_pull:
            return Built.of(plan, build_image(plan, session.store, session.progress)), {}
        image, facts = obtain(session, plan, unpack)
        return Built.of(plan, image), facts

    state, (built, facts) = with_plan(session, locked, build)
    return replace(result_of(state, built), facts=facts), built


def open_engine(session: Session) -> "Engine":
    """For `--load`. Open it before the long work, to fail early."""
    from envbuild.image.engine import Engine

    return session.resources.enter_context(Engine())


def diagnosed(session: Session, report: "Report", from_lock: bool = True) -> "Report":
    """A failed report with doctor's findings first. `from_lock` is false for packages that no lock chose."""
    if report.verdict != "failed":
        return report
    from envbuild.doctor.reports import explain_report

    return explain_report(report, session.profile, from_lock)
