"""Applies the rules to a set of versions. Locking and diagnosis share this."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from envbuild.compat.checks import CHECKS, Fault
from envbuild.compat.ranges import holds
from envbuild.compat.rules import CONDITIONS, Rule, Rules, parse_span
from envbuild.compat.stack import Stack
from envbuild.compat.tables import dotted
from envbuild.compat.target import Target


@dataclass(frozen=True)
class Match:
    """A rule that applies. Moving any one package out of its range in `ranges` ends that.

    `kind` is the rule's kind on this target, or "waived".
    """

    rule: Rule
    kind: str
    cause: str
    ranges: Mapping[str, SpecifierSet]

    @property
    def blames(self) -> tuple[str, ...]:
        return (self.rule.add, *self.ranges) if self.rule.add else tuple(self.ranges)


def on_target(rule: Rule, stack: Stack) -> bool:
    target = stack.target
    facts = {
        "device": "gpu" if target.gpu else "cpu",
        "arch": target.arch,
        "count": str(target.count if target.gpu else 0),
        "capability": dotted(target.gpu.capability) if target.gpu else None,
        "cuda": stack.cuda,
        "python": target.python,
        "glibc": target.glibc,
    }
    for key, wanted in rule.on.items():
        fact = facts[key]
        if not fact or fact not in ([wanted] if CONDITIONS[key] else parse_span(wanted)):
            return False
    return True


def _faults(rule: Rule, stack: Stack) -> Iterator[Fault]:
    versions = stack.versions
    if not rule.when:
        yield from CHECKS[rule.id](stack)
    elif rule.add not in versions and on_target(rule, stack):
        for ranges in rule.when:
            if all(name in versions and holds(span, versions[name]) for name, span in ranges.items()):
                involved = " with ".join(f"{name} {versions[name]}" for name in ranges)
                yield Fault(f"{involved}: {rule.cause}", ranges)


def kind_of(rule: Rule, target: Target, rules: Rules) -> str:
    if rule.id in rules.waived:
        return "waived"
    return "limit" if rule.limit_on_gpu and target.gpu else rule.kind


def matches(stack: Stack, rules: Rules) -> list[Match]:
    """Every way in which a rule applies, so possibly one rule several times."""
    return [
        Match(rule, kind_of(rule, stack.target, rules), *fault)
        for rule in rules.rules
        for fault in _faults(rule, stack)
    ]


def conflicts(stack: Stack, rules: Rules) -> list[Match]:
    return [match for match in matches(stack, rules) if match.kind == "conflict"]


def additions(packages: Mapping[str, str], target: Target, rules: Rules) -> list[str]:
    """Those of the packages that a rule would add if the set lacked them."""
    present = {rule.add for rule in rules.rules if rule.add and rule.add in packages}
    without = Stack.of({name: packages[name] for name in packages.keys() - present}, target)
    return sorted(present & {match.rule.add for match in matches(without, rules) if match.kind != "waived"})


def judge(packages: Mapping[str, str], target: Target, rules: Rules) -> list[Match]:
    """The rules that apply to these versions on this target, conflicts first.

    Packages that are not listed count as absent. Only conflicts mean that the set does not work.
    """
    distinct = {match.cause: match for match in matches(Stack.of(packages, target), rules)}
    return sorted(distinct.values(), key=lambda match: match.kind != "conflict")
