"""Judging an image without running it: by its binaries, and by this release's rules and guards."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from packaging.version import InvalidVersion, Version

from envbuild import compat
from envbuild.audit import audit
from envbuild.image import payload
from envbuild.image.built import Built
from envbuild.image.plan import Plan
from envbuild.model.lock import PAYLOAD_NAME
from envbuild.model.session import Session
from envbuild.oci.unpack import extract, root_of
from envbuild.reports import Check, Finding, Report
from envbuild.reports.model import Verdict, by_severity


def audit_image(session: Session, built: Built, gpu: compat.Gpu | None = None) -> Report:
    plan, profile = built.plan, session.profile
    target = plan.lock.target(profile)
    target = replace(target, gpu=gpu or target.gpu)
    root = root_of(built.image, session.store, session.progress) if built.image else _exported(session, built)
    found = audit(
        root,
        target,
        library_path=[path for path in plan.env.get("LD_LIBRARY_PATH", "").split(":") if path],
        preload=plan.env.get("LD_PRELOAD", "").replace(":", " ").split(),
        waived=profile.waive,
    )
    # The profile does not need what it waives, so those checks are notes and do not hold the verdict back.
    checks = tuple(check for check in found.checks if check.status != "not-run")
    waived = [Finding("note", (), f"{c.id}: {c.reason}", "") for c in found.checks if c.status == "not-run"]
    outcome = "found no fault" if found.ok else "failed"
    summary = f"The audit for the {target.gpu or 'CPU'} {outcome}."
    verdict: Verdict = "built" if found.ok else "failed"
    return Report(profile.name, verdict, summary, checks, (*found.findings, *waived), plan.lock.packages)


def with_review(suite: Report, plan: Plan, audited: Report | None) -> Report:
    """The suite's report, together with the audit's and with what this release knows about the lock."""
    report = replace(suite, findings=(*suite.findings, *_newer_guards(plan)))
    for other in (audited, _broken_rules(plan)):
        if other:
            causes = {finding.cause for finding in other.findings}
            rest = [finding for finding in report.findings if finding.cause not in causes]
            findings = sorted((*other.findings, *rest), key=by_severity)
            report = replace(
                report,
                verdict="failed" if other.verdict == "failed" else report.verdict,
                summary=f"{report.summary} {other.summary}",
                checks=other.checks + report.checks,
                findings=tuple(findings),
            )
    return report


def _broken_rules(plan: Plan) -> Report | None:
    """A lock breaks none of the rules that it was made with, but a later release may know more."""
    profile, lock = plan.profile, plan.lock
    rules = compat.load_rules(profile.rules, profile.waive)
    checks, findings = [], []
    for match in compat.judge(lock.packages, lock.target(profile), rules):
        if match.kind == "conflict":
            upgrades = " ".join(f"--upgrade-package {name}" for name in match.ranges)
            fix = f"Run `envbuild lock {profile.name} {upgrades}`, or put {match.rule.id} under [waive]."
            checks.append(Check(f"rules.{match.rule.id}", "failed", "cpu", match.cause))
            findings.append(Finding("error", match.blames, match.cause, fix))
    if not checks:
        return None
    return Report(profile.name, "failed", "The lock breaks a rule.", tuple(checks), tuple(findings))


def _newer_guards(plan: Plan) -> list[Finding]:
    if plan.payload.guards == payload.guards():
        return []
    pinned, current = plan.lock.payload, payload.current_pin()
    with suppress(InvalidVersion):
        if Version(current.version) < Version(pinned.version):
            return []
    cause = f"Newer guards exist: the image has those of envbuild {pinned}, and this is {current}."
    fix = f"To take them, run `envbuild lock {plan.profile.name} --upgrade-package {PAYLOAD_NAME}`."
    return [Finding("note", (), cause, fix)]


def _exported(session: Session, built: Built) -> Path:
    from envbuild.image.engine import Engine, docker_errors

    root = session.cache.scratch() / "root"
    with Engine() as engine, docker_errors():
        container = engine.client.containers.create(built.id)
        try:
            extract(cast(Iterator[bytes], container.export()), root)
        finally:
            container.remove(force=True)
    return root
