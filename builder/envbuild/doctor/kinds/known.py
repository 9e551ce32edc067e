"""The rules that locking uses, read the other way: from versions and symptoms to a cause."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from envbuild.compat import Match, Rule
from envbuild.compat.ranges import bounds, holds, is_ceiling
from envbuild.doctor.case import Case
from envbuild.doctor.kinds.crashes import ONE_GPU
from envbuild.doctor.model import Confidence, Lead
from envbuild.doctor.names import USER
from envbuild.doctor.paste import Hit
from envbuild.doctor.repair import Repair
from envbuild.doctor.text import plain

_SEVERAL_CARDS = "trainer-data-parallel"
_CPU_ONLY = "cpu-4bit-gradients"
_WITH_GUARDS = "`envbuild install PROFILE --venv DIR` makes an environment that has the guard."


def leads(case: Case) -> Iterator[Lead]:
    for match in case.matches:
        if match.kind == "waived" or not _is_relevant(case, match.rule):
            continue
        if hit := _symptom(case, match.rule):
            yield _shown(case, match, hit)
        elif case.is_established(match):
            yield from _silent(case, match)
    matched = {match.rule.id for match in case.matches}
    # An install takes the newest release, so a range that has no upper end is the likelier one.
    for rule in sorted(case.rules.rules, key=lambda rule: _bounded(case, rule)):
        if rule.id not in matched and _is_relevant(case, rule) and not case.facts.complete:
            yield from _suspected(case, rule)


def _bounded(case: Case, rule: Rule) -> bool:
    unknown = (span for when in rule.when for name, span in when.items() if name not in case.stack.versions)
    return any(map(is_ceiling, unknown))


def _is_relevant(case: Case, rule: Rule) -> bool:
    facts = case.facts
    if rule.kind == "guarded" and facts.guarded:
        return False
    if rule.id == _SEVERAL_CARDS:
        return facts.gpu_count not in (0, 1)
    return not (facts.gpu and (rule.limit_on_gpu or rule.id == _CPU_ONLY or rule.on.get("device") == "cpu"))


def _symptom(case: Case, rule: Rule) -> Hit | None:
    shown = [text for text in map(plain, rule.symptoms) if text.lower() in case.paste.folded]
    return case.paste.find("|".join(map(re.escape, shown))) if shown else None


def _advice(rule: Rule) -> str:
    if rule.kind != "guarded":
        return rule.fix
    return f"{ONE_GPU} {rule.fix}" if rule.id == _SEVERAL_CARDS else f"{rule.fix} {_WITH_GUARDS}"


def _blames(rule: Rule, packages: tuple[str | None, ...]) -> tuple[str | None, ...]:
    """A limit is met only by code that goes there."""
    return (*packages, USER) if rule.kind == "limit" or rule.id == _SEVERAL_CARDS else packages


def _versions(case: Case, match: Match) -> tuple[str, ...]:
    return (", ".join(case.facts.named(name) for name in match.ranges),)


def _shown(case: Case, match: Match, hit: Hit) -> Lead:
    rule = match.rule
    elsewhere = hit.frames and not set(hit.packages) & set(match.blames) and hit.packages != [USER]
    sure = match.kind == "conflict" or (match.kind == "limit" and case.is_established(match))
    # Going back to a release from before a limit or a guard is no cure.
    cured_later = any(bounds(span, "<", "<=") for span in match.ranges.values())
    repair = case.repair(rule.id) if match.kind == "conflict" or cured_later else Repair({})
    command = case.command(repair)
    if rule.add and rule.add not in repair.spans:
        command = case.fixes.chain(command, case.install(rule.add))
    confidence: Confidence = "certain" if sure and not elsewhere else "likely"
    lead = hit.lead(rule.id, _blames(rule, match.blames), match.cause, _advice(rule), command, confidence)
    return replace(lead, evidence=_versions(case, match))


def _silent(case: Case, match: Match) -> Iterator[Lead]:
    rule = match.rule
    evidence = _versions(case, match)
    if match.kind == "conflict":
        guessed = not rule.when and case.facts.torch_is_guessed
        confidence: Confidence = "likely" if guessed or rule.established == "inferred" else "certain"
        command = case.command(case.repair())
        advice = rule.fix if command else f"{rule.fix} {case.nearest_profile()}"
        yield Lead(rule.id, match.blames, match.cause, advice, command, confidence, evidence=evidence)
    elif _is_worth_a_note(case, match):
        yield Lead(rule.id, match.blames, match.cause, _advice(rule), severity="note", evidence=evidence)


def _is_worth_a_note(case: Case, match: Match) -> bool:
    if match.kind == "limit":  # One that every quantized model meets on this machine
        return match.rule.on.get("device") == "cpu"
    return match.kind == "vulnerability" or (match.kind == "guarded" and case.facts.complete)


def _suspected(case: Case, rule: Rule) -> Iterator[Lead]:
    """A rule's symptom, where the versions that are given agree with it and the others are not given."""
    versions = case.stack.versions

    def agrees(ranges: Mapping[str, SpecifierSet]) -> bool:
        return all(holds(span, versions[name]) for name, span in ranges.items() if name in versions)

    ranges = next(filter(agrees, rule.when), None)
    hit = _symptom(case, rule) if ranges else None
    if ranges is None or hit is None or rule.add in versions:
        return
    unknown = [name for name in ranges if name not in versions]
    if not unknown and case.facts.gpu_count is not None:
        return
    mentioned = any(name.replace("-", "_") in case.paste.folded.replace("-", "_") for name in ranges)
    if not mentioned and len(hit[0].split()) <= 3:
        return  # Many faults share so short a symptom, and nothing points to these packages.
    seen = " ".join([hit.text.lower(), *hit.packages])
    supported = any(span and name in versions for name, span in ranges.items())
    likely = all(name in seen for name in unknown) and (supported or len(ranges) == 1 or bool(hit.frames))
    cure = re.search(r"\b(?!torch[<>])[a-z][\w-]*(?:>=|<)[\d.]*\d", rule.fix)
    wanted = rule.add or (cure[0] if cure else None)
    command = case.install(wanted) if wanted else ""
    spans = " with ".join(f"{name}{span}" for name, span in ranges.items())
    check = f"This applies to {spans}. `pip list` shows whether those are installed." if unknown else ""
    blames = _blames(rule, (rule.add, *ranges))
    confidence: Confidence = "likely" if likely else "possible"
    yield hit.lead(rule.id, blames, rule.cause, _advice(rule), command, confidence, check)
