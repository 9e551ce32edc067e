"""Diagnosing the failed checks of a smoke report."""

import io
from collections.abc import Mapping
from dataclasses import replace

from envbuild.compat import Rules, Target, load_rules
from envbuild.doctor.case import Case
from envbuild.doctor.fixes import PipFixes, ProfileFixes
from envbuild.doctor.machine import read_facts
from envbuild.doctor.model import SUSPICION, UNKNOWN, Diagnosis, Facts
from envbuild.doctor.paste import Paste
from envbuild.doctor.ranking import diagnose
from envbuild.doctor.text import condense
from envbuild.model.profile import Profile
from envbuild.reports import Report

_GUESSES = (UNKNOWN, SUSPICION, "script", "unexpected-value", "reported-version")


def explain_report(report: Report, profile: Profile, from_lock: bool) -> Report:
    """The report with doctor's findings first. For packages `from_lock`, fixes are changes to the profile."""
    target = profile.target
    if not any(check.device.startswith("cuda") and check.status != "not-run" for check in report.checks):
        target = replace(target, gpu=None, cuda=None, driver=None)
    rules = load_rules(profile.rules, profile.waive)
    found = explain(failures_of(report), report.packages, target, rules, profile.name if from_lock else None)
    return replace(report, findings=(*found, *report.findings))


def explain(
    text: str,
    packages: Mapping[str, str],
    target: Target,
    rules: Rules | None = None,
    profile: str | None = None,
) -> list[Diagnosis]:
    """The causes of the failure in `text`, likeliest first; none if it is not understood.

    `packages` is everything that is installed, or empty to read versions from the text.
    """
    paste = Paste(condense(io.StringIO(text)))
    facts = Facts(
        dict(packages) or read_facts(paste).packages,
        complete=bool(packages),
        gpu=target.gpu,
        gpu_count=target.count if target.gpu else 0,
        driver=target.driver,
        python=target.python,
        glibc=target.glibc,
        arch=target.arch,
    )
    fixes = ProfileFixes(profile=profile) if profile else PipFixes()
    findings = diagnose(Case(paste, facts, rules or load_rules(), fixes))
    return [each for each in findings if each.kind not in _GUESSES and each.severity != "note"]


def failures_of(report: Report) -> str:
    """The logs and reasons of a report's failed checks."""
    failed = (check for check in report.checks if check.status == "failed")
    logs = (f"{check.details.get('log') or f'error: {check.reason}'}\n{check.reason}" for check in failed)
    return "\n\n".join(logs)
