"""Diagnosing the failed checks of a smoke report."""

import io
from collections.abc import Mapping
from dataclasses import replace

from envbuild.compat import Rules, Target, load_rules
from envbuild.doctor.case import Case
from envbuild.doctor.fixes import PipFixes, ProfileFixes
from envbuild.doctor.machine import read_facts
from envbuild.doctor.model import SUSPICION, UNKNOWN, Diagnosis, Facts
from envbuild.doctor.names import USER
from envbuild.doctor.paste import Paste
from envbuild.doctor.ranking import diagnose
from envbuild.doctor.text import condense
from envbuild.model.profile import Profile
from envbuild.reports.model import Check, Finding, Report, by_severity

_GUESSES = (UNKNOWN, SUSPICION, "script", "unexpected-value", "reported-version")


def explain_report(report: Report, profile: Profile, from_lock: bool) -> Report:
    """The report with doctor's findings first, in place of the suite's for the causes that it understands.

    For packages `from_lock`, fixes are changes to the profile.
    """
    target = profile.target
    if not any(check.device.startswith("cuda") and check.status != "not-run" for check in report.checks):
        target = replace(target, gpu=None, cuda=None, driver=None)
    rules = load_rules(profile.rules, profile.waive)
    found: dict[str, Diagnosis] = {}
    kept = list(report.findings)
    for check in report.causes:
        diagnoses = explain(
            _text_of(check), report.packages, target, rules, profile.name if from_lock else None
        )
        if not check.id.startswith("script."):  # Any other check runs none of the user's code.
            diagnoses = [each for each in diagnoses if each.blames[:1] != (USER,)]
        for diagnosis in diagnoses:
            found.setdefault(diagnosis.cause, diagnosis)
        if any(each.severity == "error" for each in diagnoses) and not check.id.startswith("host."):
            kept = [finding for finding in kept if not _is_about(finding, check)]
    return replace(report, findings=(*sorted(found.values(), key=by_severity), *kept))


def _is_about(finding: Finding, check: Check) -> bool:
    return finding.cause.startswith(f"{check.id} failed on {check.device}")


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
    return "\n\n".join(map(_text_of, failed))


def _text_of(check: Check) -> str:
    return f"{check.details.get('log') or f'error: {check.reason}'}\n{check.reason}"
