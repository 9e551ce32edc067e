"""Gathers the leads of every kind, and ranks first what best explains the error that was shown."""

import re
from collections.abc import Iterable
from dataclasses import replace

from envbuild.doctor.case import Case
from envbuild.doctor.kinds import binaries, crashes, devices, drift, installs, known, missing, signs, unlisted
from envbuild.doctor.model import SECOND_SUSPECT, SUSPICION, UNKNOWN, Diagnosis, Lead
from envbuild.reports.model import Severity, by_severity

MOST_FINDINGS = 8
# Of equally good leads, that from the earlier kind wins.
_KINDS = (binaries, devices, crashes, signs, known, missing, installs)
# A lead weighs as its confidence plus the place of its line. The numbers only serve to give this order:
#   certain, then likely, in an exception; certain elsewhere; possible in an exception; likely elsewhere;
#   certain but not shown; unknown in an exception; likely but not shown; possible elsewhere.
# So a guess about the exception beats a certain conflict that does not explain it, and "unknown" does not.
_WEIGHTS = {"certain": 6, "likely": 4, "possible": 1.5, "unknown": 0}
_IN_EXCEPTION = 3
_NOT_SHOWN = -2.25
_SURVIVED = -1  # Behind an equally sure lead from any other line.
_BY_VERSIONS = 0.25  # Only breaks a tie between likely leads.


def diagnose(case: Case, more: Iterable[Lead] = ()) -> list[Diagnosis]:
    kinds = _KINDS if case.paste.lines else (known,)
    leads = [lead for kind in kinds for lead in kind.leads(case)]
    leads += more
    shown = any(lead.quote and not lead.survived for lead in leads)
    if case.paste.exceptions or shown:
        leads = [_aside(lead) if lead.survived else lead for lead in leads]
    if case.paste.exceptions and not any(lead.fatal for lead in leads):
        if not (shown and unlisted.only_relayed(case)):
            leads.append(unlisted.lead(case))
    elif not any(lead.quote or lead.severity == "error" for lead in leads):
        leads += filter(None, [unlisted.retold(case)])
    leads = [*drift.leads(case, leads), *leads]
    if case.paste.exceptions or any(lead.quote for lead in leads):
        leads = [lead for lead in leads if lead.severity != "note"]
    ranked: list[Lead] = []
    for lead in sorted(leads, key=_weight, reverse=True):
        if not any(_repeats(lead, better) for better in ranked):
            ranked.append(lead)
    findings = [_finding(lead, _severity(lead, ranked[0])) for lead in ranked]
    return sorted(findings, key=by_severity)[:MOST_FINDINGS]


def _aside(lead: Lead) -> Lead:
    return replace(lead, severity="warning", confidence="possible")


def _weight(lead: Lead) -> tuple[bool, float]:
    weight = _WEIGHTS[UNKNOWN if lead.kind == SUSPICION else lead.confidence]
    if lead.quote is None:
        weight += _NOT_SHOWN
    elif lead.evidence and lead.confidence == "likely":
        weight += _BY_VERSIONS
    if lead.fatal:
        weight += _IN_EXCEPTION
    if lead.survived:
        weight += _SURVIVED
    return lead.severity != "note", weight


def _repeats(lead: Lead, better: Lead) -> bool:
    """Another reading of a line stays if it is as good, and adds a culprit or a command."""
    same_blame = set(lead.blames) <= set(better.blames)
    if lead.cause == better.cause or (same_blame and lead.kind == better.kind and lead.quote):
        return True
    if lead.kind == SECOND_SUSPECT:
        return same_blame
    if lead.quote and better.quote and lead.quote.line == better.quote.line:
        outclassed = better.confidence == "certain" or lead.confidence != better.confidence
        return outclassed or (same_blame and not (lead.command and not better.command))
    return False


def _severity(lead: Lead, best: Lead) -> Severity:
    """What is wrong but does not explain the failure that was shown is only a warning."""
    if lead.severity != "error":
        return lead.severity
    if lead is best:
        return "warning" if lead.confidence == "possible" and not lead.fatal else "error"
    if lead.confidence in ("possible", UNKNOWN):
        return "warning"
    if best.quote and best.quote.fatal:
        return "error" if lead.quote and lead.fatal and lead.quote.line != best.quote.line else "warning"
    return "warning" if lead.quote and not lead.fatal and lead.confidence != "certain" else "error"


def _finding(lead: Lead, severity: Severity) -> Diagnosis:
    # A last sentence that ends in a colon only introduces the command.
    advice = lead.advice if lead.command else re.sub(r"(?:(?<=\.) |^)[^.]*:$", "", lead.advice)
    fix = "\n".join(filter(None, [advice, lead.command]))
    fix = fix or "`envbuild init NAME` writes a profile that works here."
    blames = tuple(dict.fromkeys(lead.blames))
    evidence = (lead.quote.text, *lead.evidence) if lead.quote else lead.evidence
    return Diagnosis(
        severity, blames, lead.cause, fix, lead.kind, lead.confidence, evidence, lead.command, lead.tell_apart
    )
