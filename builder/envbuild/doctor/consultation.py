"""Doctor's whole answer, and how it is reached from a text."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from envbuild.base.errors import UsageError
from envbuild.base.text import reader
from envbuild.compat import load_rules
from envbuild.doctor.case import Case
from envbuild.doctor.fixes import PipFixes
from envbuild.doctor.machine import read_facts
from envbuild.doctor.model import UNKNOWN, Diagnosis, Facts
from envbuild.doctor.paste import Paste
from envbuild.doctor.ranking import diagnose
from envbuild.doctor.text import condense
from envbuild.reports import Report


@dataclass(frozen=True)
class Consultation:
    facts: Facts
    findings: Sequence[Diagnosis]
    """The likeliest cause first."""
    report: Report | None = None
    shows_failure: bool = False
    """Whether the text has an exception that ended a program, even if its cause is only suspected."""

    @property
    def failed(self) -> bool:
        return self.shows_failure or any(finding.severity == "error" for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        return (self.report.to_json() if self.report else {}) | {
            "packages": self.facts.packages,
            "machine": self.facts.to_json(),
            "findings": [finding.to_json() for finding in self.findings],
        }


def examine_text(source: str | BinaryIO) -> Consultation:
    text = condense(io.StringIO(source) if isinstance(source, str) else reader(source))
    # A crash can leave some NULs in a log.
    if text.count("\0") + text.count("\ufffd") > len(text) / 5 or "\0" in text[:16]:
        raise UsageError("The input is binary, not text.", "Unpack it, or save it as UTF-8.")
    paste = Paste(text)
    if not paste.lines:
        fix = "Give the error with its traceback, and the output of `pip list` or `nvidia-smi`."
        raise UsageError("The input is empty.", fix)
    facts = read_facts(paste)
    fixes = PipFixes("uv pip" if paste.has(r"\buv pip") else "pip")
    findings = diagnose(Case(paste, facts, load_rules(), fixes))
    if not findings and not facts.packages:
        cause = "The text holds no error and no package versions that envbuild recognises."
        fix = "Add the output of `python -m torch.utils.collect_env`, and the error with its traceback."
        findings = [Diagnosis("note", (), cause, fix, kind=UNKNOWN, confidence="unknown")]
    return Consultation(facts, findings, shows_failure=bool(paste.exceptions))
