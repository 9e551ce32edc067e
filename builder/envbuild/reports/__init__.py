"""The smoke suite's report on the host: parsed, and shown as a table, JUnit XML or a Markdown matrix."""

from envbuild.reports.junit_xml import junit
from envbuild.reports.markdown import matrix
from envbuild.reports.model import Check, Finding, Report
from envbuild.reports.terminal import table

__all__ = ["Check", "Finding", "Report", "junit", "matrix", "table"]
