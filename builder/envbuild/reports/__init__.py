"""The smoke suite's report on the host: parsed, and shown as a table, JUnit XML, Markdown or HTML."""

from envbuild.reports.model import Check, Finding, Report

__all__ = ["Check", "Finding", "Report"]
