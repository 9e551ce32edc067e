"""The report as plain text, for `envbuild-smoke` run by hand."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from .inventory import JOB_STACK

_ROW = "{:<10}{:<11}{:>7}{:>8}{:>9}"


def render(report: dict[str, Any]) -> str:
    versions = [f"{name} {report['packages'][name]}" for name in JOB_STACK if name in report["packages"]]
    lines = [", ".join([f"Python {report['python']}", *versions]), "", *_table(report["checks"]), ""]
    reasons = (check["reason"] for check in report["checks"] if check["status"] == "not-run")
    lines += [f"not-run: {reason}" for reason in dict.fromkeys(reasons)]
    lines += [f"guard {guard['id']}: {guard['state']}" for guard in report["guards"]]
    notes = [("known limit", limit) for limit in report["limits"]]
    for label, note in notes + [(finding["severity"], finding) for finding in report["findings"]]:
        lines += [f"{label}: {note['cause']}", f"  {note['fix']}"]
    verdict = " ".join(filter(None, [report["profile"], report["verdict"]]))
    return "\n".join([*lines, "", f"{verdict}. {report['summary']}"])


def _table(checks: list[dict[str, Any]]) -> list[str]:
    groups: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for check in checks:
        groups[check["device"], check["id"].partition(".")[0]][check["status"]] += 1
    statuses = ("passed", "failed", "not-run")
    rows = [_ROW.format("device", "checks", *statuses)]
    for group, counts in groups.items():
        rows.append(_ROW.format(*group, *(counts[status] or "-" for status in statuses)))
    return rows
