"""Steps that several commands take."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from envbuild.api.result import ImageInfo, Result
from envbuild.base import locations
from envbuild.base.errors import UsageError, suggest
from envbuild.image.built import Built
from envbuild.image.native.build import build_image
from envbuild.image.plan import Plan
from envbuild.model.session import Session
from envbuild.publish.obtain import obtain
from envbuild.resolve.folder import Locked, Prove, with_plan

if TYPE_CHECKING:
    from envbuild.image.engine import Engine
    from envbuild.reports import Finding, Report

BUILDERS = ("native", "docker")
_IMPORT_CHECKS = ("import.", "packages.import")


def result_of(state: Locked, built: Built | None = None, in_docker: bool = False) -> Result:
    name, lock = state.plan.profile.name, state.plan.lock
    image = describe(built, in_docker) if built else None
    result = Result(name, lock.packages, locations.outputs(name), state.moved, lock.notes, image)
    return replace(result, repairs=lock.repairs, new_repairs=state.repaired)


def describe(built: Built, in_docker: bool) -> ImageInfo:
    image = built.image
    if image is None:
        return ImageInfo(built.id, None, None, None, built.tag)
    return ImageInfo(built.id, image.digest, image.size, len(image.layers), built.tag if in_docker else None)


@dataclass
class Builder:
    """Gets the image of a plan."""

    session: Session
    name: str = "native"
    unpack: bool = False
    may_pull: bool = True
    facts: dict[str, str] = field(default_factory=dict)
    """Rows for the summary, about where images came from."""

    def __post_init__(self) -> None:
        if self.name not in BUILDERS:
            raise UsageError(f"There is no builder named {self.name!r}.", suggest(self.name, BUILDERS))

    def __call__(self, plan: Plan) -> Built:
        session = self.session
        if self.name == "docker":
            from envbuild.image.docker_build import build_with_docker

            return build_with_docker(plan, session.store, session.progress)
        if not self.may_pull:
            return Built.of(plan, build_image(plan, session.store, session.progress))
        image, facts = obtain(session, plan, self.unpack)
        self.facts |= facts
        return Built.of(plan, image)


def lock_and_build(build: Builder, locked: bool, prove: Prove | None = None) -> tuple[Result, Built]:
    state, built = with_plan(build.session, locked, build, prove=prove)
    return replace(result_of(state, built), facts=build.facts), built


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


def with_proof(session: Session, report: "Report", proof: Sequence["Finding"]) -> "Report":
    """The diagnosed report, with what the repairs left. Those explain failed imports best, and so alone."""
    rest = report
    if any(finding.severity == "error" for finding in proof):
        checks = tuple(check for check in report.checks if not check.id.startswith(_IMPORT_CHECKS))
        findings = tuple(each for each in report.findings if not each.cause.startswith(_IMPORT_CHECKS))
        rest = replace(report, checks=checks, findings=findings)
    return replace(report, findings=(*proof, *diagnosed(session, rest).findings))
