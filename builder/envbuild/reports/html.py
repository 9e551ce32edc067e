"""A result as a table for a notebook."""

from collections.abc import Iterable, Sequence
from html import escape

from envbuild.reports.model import Check, Report, printable

_COLOURS = {"passed": "#2da44e", "verified": "#2da44e", "failed": "#e5534b", "error": "#e5534b"}


def html(facts: Sequence[tuple[str, str]], report: Report | None) -> str:
    """The facts, what went wrong, and every check behind a fold."""
    rows = list(facts)
    if report is None:
        return _table((), rows)
    rows += [(finding.severity, f"{finding.cause} {finding.fix}") for finding in report.findings]
    rows += [("known limit", f"{limit.cause} {limit.fix}") for limit in report.limits]
    checks = sorted(report.checks, key=lambda check: check.status != "failed")
    table = _table(("Check", "Device", "Status", "Error of tolerance", "Reason"), map(_row, checks))
    opened = " open" if report.verdict == "failed" else ""
    return f"{_table((), rows)}<details{opened}><summary>All {len(checks)} checks</summary>{table}</details>"


def _row(check: Check) -> tuple[str, ...]:
    return check.id, check.device, check.status, check.measurement, check.reason


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["".join(_cell("th", text) for text in head)] if head else []
    lines += ["".join(_cell("td", text) for text in row) for row in rows if any(row[1:])]
    # These classes keep MathJax from reading the text between two dollar signs as a formula.
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'


def _cell(tag: str, text: str) -> str:
    colour = f";color:{_COLOURS[text]};font-weight:bold" if text in _COLOURS else ""
    return f'<{tag} style="text-align:left{colour}">{escape(printable(text))}</{tag}>'
