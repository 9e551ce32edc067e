"""Steps that several commands take."""

from envbuild.model.session import Session
from envbuild.reports import Report


def diagnosed(session: Session, report: Report, from_lock: bool = True) -> Report:
    """A failed report with doctor's findings first. `from_lock` is false for packages that no lock chose."""
    if report.verdict != "failed":
        return report
    from envbuild.doctor.reports import explain_report

    return explain_report(report, session.profile, from_lock)
