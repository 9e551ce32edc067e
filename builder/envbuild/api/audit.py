"""Auditing a profile's image against its hardware, or against another card."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from envbuild import compat
from envbuild.api.build import build_image, describe
from envbuild.api.result import Result
from envbuild.audit import audit
from envbuild.base.progress import SILENT, Progress
from envbuild.image.built import Built
from envbuild.model.session import ProfileRef, Session, open_session
from envbuild.oci.unpack import extract, root_of
from envbuild.reports import Finding, Report
from envbuild.reports.model import Verdict


def audit_profile(
    profile: ProfileRef,
    *,
    gpu: str | None = None,
    builder: str = "native",
    locked: bool = False,
    progress: Progress = SILENT,
) -> Result:
    """Checks the image's binaries with no GPU. Nothing runs, so the best verdict is `built`."""
    card = compat.find_gpu(gpu) if gpu else None
    with open_session(profile, progress) as session:
        result, built = build_image(session, builder, locked, unpack=True)
        return replace(
            result, image=describe(built, in_docker=False), report=audit_image(session, built, card)
        )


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


def with_audit(suite: Report, audited: Report) -> Report:
    findings = sorted((*audited.findings, *suite.findings), key=lambda finding: finding.severity != "error")
    return replace(
        suite,
        verdict="failed" if audited.verdict == "failed" else suite.verdict,
        summary=f"{suite.summary} {audited.summary}",
        checks=audited.checks + suite.checks,
        findings=tuple(findings),
    )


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
