"""Diagnosing pasted text, or an environment that exists."""

import io
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, BinaryIO

from envbuild.base.errors import UsageError, explained
from envbuild.base.progress import SILENT, Progress
from envbuild.compat import load_rules
from envbuild.doctor import failures_of
from envbuild.doctor.case import Case
from envbuild.doctor.engine import diagnose
from envbuild.doctor.installer import Installer
from envbuild.doctor.machine import read_facts
from envbuild.doctor.model import UNKNOWN, Diagnosis, Facts
from envbuild.doctor.paste import Paste
from envbuild.doctor.text import condense

if TYPE_CHECKING:
    from envbuild.reports import Report

_WHAT_TO_GIVE = "Give the error with its traceback, and the output of `pip list` or `nvidia-smi`."


@dataclass(frozen=True)
class Consultation:
    facts: Facts
    findings: Sequence[Diagnosis]
    """The likeliest cause first."""
    report: "Report | None" = None

    @property
    def failed(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        return (self.report.to_json() if self.report else {}) | {
            "packages": self.facts.packages,
            "machine": self.facts.to_json(),
            "findings": [finding.to_json() for finding in self.findings],
        }


def diagnose_text(source: str | BinaryIO) -> Consultation:
    """Reads logs, package lists and prose, given as text or as an open file. It needs no network."""
    if isinstance(source, str):
        text = condense(io.StringIO(source))
    else:
        with explained():
            reader = io.TextIOWrapper(source, encoding="utf-8-sig", errors="replace")
            text = condense(reader)
            reader.detach()
    # A crash can leave some NULs in a log.
    if text.count("\0") + text.count("\ufffd") > len(text) / 5 or "\0" in text[:16]:
        raise UsageError("The input is binary, not UTF-8 text.", "Unpack it, or save it as UTF-8.")
    paste = Paste(text)
    if not paste.lines:
        raise UsageError("The input is empty.", _WHAT_TO_GIVE)
    facts = read_facts(paste)
    findings = diagnose(
        Case(paste, facts, load_rules(), Installer("uv pip" if paste.has(r"\buv pip") else "pip"))
    )
    if not findings and not facts.packages:
        cause = "The text holds no error and no package versions that envbuild recognises."
        fix = "Add the output of `python -m torch.utils.collect_env`, and the error with its traceback."
        findings = [Diagnosis("note", (), cause, fix, kind=UNKNOWN, confidence="unknown")]
    return Consultation(facts, findings)


def diagnose_environment(
    python: str | os.PathLike[str] | None = None, *, smoke: bool = False, progress: Progress = SILENT
) -> Consultation:
    """Examines a Python's packages and this machine, and with `smoke` also runs the suite there.

    The default is the Python of the active virtual or conda environment, else the one that runs envbuild.
    """
    from envbuild.doctor import host
    from envbuild.doctor.environment import Environment
    from envbuild.host.python import HostPython

    with explained():
        environment = Environment(HostPython.of(python or _active_python()), host.Host.here())
        platform, facts = environment.platform, environment.facts
        progress.note(f"Examining {platform.executable}")
        report = _run_suite(platform.executable, progress) if smoke else None
        paste = Paste(f"{environment.host.complaint}\n\n{failures_of(report) if report else ''}")
        case = Case(paste, facts, load_rules(), environment.installer, environment.resolve)
        findings = diagnose(case, [*environment.leads(case), *host.leads(platform, facts)])
    if (
        report
        and report.verdict == "failed"
        and not any(each.severity == "error" and each.blames for each in findings)
    ):
        told = [
            Diagnosis(each.severity, each.blames, each.cause, each.fix, "smoke") for each in report.findings
        ]
        findings = [*told, *(each for each in findings if each.kind != UNKNOWN)]
    return Consultation(facts, findings, report)


def _active_python() -> str:
    prefixes = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    candidates = (os.path.join(prefix, "bin", "python") for prefix in prefixes)
    return next(filter(os.path.exists, candidates), sys.executable)


def _run_suite(python: os.PathLike[str], progress: Progress) -> "Report | None":
    from envbuild.api.smoke import smoke
    from envbuild.environments.here.machine import default_profile

    return smoke(replace(default_profile(), packages=()), python=python, progress=progress).report
