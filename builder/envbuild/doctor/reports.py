"""Diagnosing the failed checks of a smoke report."""

from dataclasses import replace

from envbuild import compat, doctor
from envbuild.model.profile import Profile
from envbuild.reports import Report


def explain_report(report: Report, profile: Profile, from_lock: bool) -> Report:
    """The report with doctor's findings first. For packages `from_lock`, fixes are changes to the profile."""
    target = profile.target
    if not any(check.device.startswith("cuda") and check.status != "not-run" for check in report.checks):
        target = replace(target, gpu=None, cuda=None, driver=None)
    rules = compat.load_rules(profile.rules, profile.waive)
    name = profile.name if from_lock else None
    explained = doctor.explain(doctor.failures_of(report), report.packages, target, rules, name)
    return replace(report, findings=(*explained, *report.findings))
