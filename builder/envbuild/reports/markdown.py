"""Reports as a Markdown matrix: a column for each profile, a row for each check on each device."""

import re
from collections.abc import Iterable

from envbuild.reports.model import Check, Report, printable

# Emphasis, code, links, HTML, entities, cell borders and mathematics. An underscore inside a word is plain.
_SPECIAL = re.compile(r"[\\`*\[\]<>&|~$#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
_LEGEND = "Figures are the relative error and its tolerance. An empty cell is a check that does not apply."


def matrix(reports: Iterable[Report]) -> str:
    reports = list(reports)
    columns = [_column(report) for report in reports]
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [
        ["Check", "Device", *(_escape(report.name) for report in reports)],
        ["---"] * (2 + len(reports)),
        ["**Verdict**", "", *(f"**{report.verdict}**" for report in reports)],
    ]
    for label in sorted(labels, key=lambda label: label[1]):
        rows.append([*map(_escape, label), *(column.get(label, "") for column in columns)])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines += ["", _LEGEND]
    for report in reports:
        lines += ["", f"**{_escape(report.name)}**: {_escape(report.summary)}", ""]
        remarks = [f"Failed: {report.describe(cause)}" for cause in report.causes]
        remarks += [f"Not run: {reason}" for reason in report.reasons_not_run]
        remarks += [f"Known limit: {limit.cause} {limit.fix}" for limit in report.limits]
        lines += [f"- {_escape(remark)}" for remark in remarks]
    return "\n".join(lines).rstrip() + "\n"


def _column(report: Report) -> dict[tuple[str, str], str]:
    cells = {(name, ""): _escape(version) for name, version in report.versions.items()}
    cells |= {(f"guard {guard.id}", ""): _escape(guard.state) for guard in report.guards}
    cells |= {(f"limit {limit.id}", ""): "known limit" for limit in report.limits}
    return cells | {(check.id, check.device): _cell(check) for check in report.checks}


def _cell(check: Check) -> str:
    status = "**failed**" if check.status == "failed" else check.status
    return f"{status} ({check.measurement})" if check.measurement else status


def _escape(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", printable(" ".join(text.split())))
