"""A report for a terminal: one row for each group of checks, and details only for what went wrong."""

from collections import Counter
from typing import TYPE_CHECKING

from envbuild.reports.model import Check, Report, printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_STYLES = {
    **dict.fromkeys(("passed", "verified"), "green"),
    **dict.fromkeys(("failed", "error"), "red"),
    **dict.fromkeys(("not-run", "built", "warning", "known limit"), "yellow"),
}
_MOST_FAILURES = 12


def table(report: Report) -> "RenderableType":
    from rich.console import Group  # rich is slow to import, and most commands show no report.
    from rich.table import Table
    from rich.text import Text

    grid = Table("Device", "Checks", "Result", "Error of tolerance", box=None, pad_edge=False)
    for (device, group), checks in _groups(report).items():
        counts = Counter(check.status for check in checks)
        result = Text(", ").join(Text(f"{n} {status}", _STYLES[status]) for status, n in counts.items())
        grid.add_row(Text(printable(device)), Text(printable(group)), result, _nearest_to_failing(checks))
    versions = Text(printable(", ".join(f"{name} {version}" for name, version in report.versions.items())))
    parts: list[RenderableType] = [versions, grid]
    for label, text in _remarks(report):
        parts.append(Text.assemble((f"{label}: ", _STYLES.get(label, "dim")), printable(text)))
    return Group(*parts)


def _groups(report: Report) -> dict[tuple[str, str], list[Check]]:
    """By device and first word. A device on which nothing ran is one group."""
    used = {check.device for check in report.checks if check.status != "not-run"}
    groups: dict[tuple[str, str], list[Check]] = {}
    for check in sorted(report.checks, key=lambda check: check.device):
        group = check.id.partition(".")[0] if check.device in used else "all"
        groups.setdefault((check.device, group), []).append(check)
    return groups


def _nearest_to_failing(checks: list[Check]) -> str:
    shares = {check.error / check.tolerance: check for check in checks if check.error and check.tolerance}
    return shares[max(shares)].measurement if shares else ""


def _is_quoted(check: Check, texts: list[str]) -> bool:
    return bool(check.reason) and any(text.endswith(check.reason) for text in texts)


def _remarks(report: Report) -> list[tuple[str, str]]:
    explained = [finding.cause for finding in report.findings]
    causes = [check for check in report.causes if not _is_quoted(check, explained)]
    failures = [report.describe(check) for check in causes]
    remarks = [("failed", failure) for failure in failures[:_MOST_FAILURES]]
    if len(failures) > _MOST_FAILURES:
        remarks.append(("failed", f"{len(failures) - _MOST_FAILURES} more, which --json lists"))
    remarks += [("not-run", reason) for reason in report.reasons_not_run]
    if report.guards:
        remarks.append(("guards", ", ".join(f"{guard.id} {guard.state}" for guard in report.guards)))
    remarks += [("known limit", f"{limit.cause} {limit.fix}") for limit in report.limits]
    remarks += [(finding.severity, f"{finding.cause}\n  {finding.fix}") for finding in report.findings]
    return [*remarks, (report.verdict, report.summary)]
